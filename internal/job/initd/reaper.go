package initd

import (
	"errors"

	"golang.org/x/sys/unix"
)

// reapForever reaps jobs and orphans. It waits in waitid because init has no
// handler for SIGCHLD, and a signalfd needs SIGCHLD blocked in threads that belong
// to the runtime.
func (d *daemon) reapForever() {
	var info unix.Siginfo
	for {
		// WNOWAIT: a pid may be freed only under the lock, or a signal meant for
		// a job could reach the next process with its number.
		err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT|unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			d.exitIfShuttingDown()
			<-d.forked
			continue
		}
		d.reap()
	}
}

// wakeReaper has a reaper that found no children look again.
func (d *daemon) wakeReaper() {
	select {
	case d.forked <- struct{}{}:
	default:
	}
}

func (d *daemon) reap() {
	d.mu.Lock()
	defer d.mu.Unlock()
	var status unix.WaitStatus
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
	// A child that asked to be traced also reports its stops.
	if j := d.running[pid]; err == nil && j != nil && !status.Stopped() {
		j.finish(status)
	}
	d.heap.spend(wakeCost)
}
