package initd

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// maxKillRounds keeps processes that never stop forking from holding init up.
const maxKillRounds = 64

func milliseconds(n uint64) time.Duration {
	return time.Duration(min(n, math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond
}

// limitTime has the job killed after a while, with all that it has started.
func (j *job) limitTime(millis uint64) error {
	return j.d.poller.after(&j.timer, milliseconds(millis), func() {
		j.exit.TimedOut = true
		j.kill()
		j.killDescendants()
	})
}

// marker is the value of RLIMIT_RTTIME by which a job's descendants are known.
// A process can leave its group and its session and be orphaned, and init can
// make no cgroup, but a hard limit is inherited and cannot be raised again. This
// one allows over 100,000 years, so it limits nothing.
func (j *job) marker() uint64 {
	marker := 1<<62 + uint64(j.launch.Job)
	if j.onChecked != nil { // a check has the id of its service
		marker += 1 << 32
	}
	return marker
}

// killDescendants kills every process that has the job's marker, and reports
// whether there was any. One may fork just before it is killed, so it looks again
// until it finds no new one.
func (j *job) killDescendants() (found bool) {
	marker := []byte(" " + strconv.FormatUint(j.marker(), 10) + " ")
	killed := map[string]bool{}
	for range maxKillRounds {
		before := len(killed)
		j.d.eachProcess(func(pid string) {
			if !killed[pid] && killIfMarked(pid, marker) {
				killed[pid] = true
			}
		})
		if len(killed) == before {
			break
		}
	}
	return len(killed) > 0
}

// eachProcess visits the names of the processes in /proc.
func (d *daemon) eachProcess(visit func(pid string)) {
	proc, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer closeFD(&proc)
	for {
		n, _ := unix.ReadDirent(proc, scratch[:])
		if n <= 0 {
			return
		}
		_, _, names := unix.ParseDirent(scratch[:n], -1, nil)
		for _, name := range names {
			if _, isPid := parseID(name); isPid {
				visit(name)
				d.heap.spend(wakeCost)
			}
		}
	}
}

// killIfMarked needs no pidfd. The process may be reaped by its parent after the
// look, but its pid is not used again until the kernel has gone through all others.
func killIfMarked(pid string, marker []byte) bool {
	limits, err := unix.Open("/proc/"+pid+"/limits", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(&limits)
	n, _ := unix.Read(limits, scratch[:])
	number, _ := strconv.Atoi(pid)
	return n > 0 && bytes.Contains(scratch[:n], marker) && unix.Kill(number, unix.SIGKILL) == nil
}
