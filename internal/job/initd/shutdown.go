package initd

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// shutdownGrace is how long processes have between TERM and KILL, as with Stop.
const shutdownGrace = 10 * time.Second

// A siginfo is the start of the kernel's siginfo_t for a signal that a process
// sent, on a 64-bit machine. The handler of TERM writes this much to termPipe.
type siginfo struct {
	_, _, code, _ int32
	pid, uid      uint32
}

// termPipe is the descriptor that the handler writes to.
var termPipe int32 //nolint:unused // Only the assembly reads it.

// fromHost reports whether the sender is outside the container. The kernel then
// gives pid 0, and no process can forge that with the code of kill(2). A signal
// whose details were dropped for want of memory reads as all zeros, whoever sent
// it, but no user of the host is the container's uid 0.
func (s siginfo) fromHost() bool {
	const siUser = 0
	return s.code == siUser && s.pid == 0 && s.uid != 0
}

// awaitShutdown has a TERM from the host end the container. A host that shuts
// down sends one to every process and then waits, under systemd for 90 seconds.
//
// The handler is written in assembly because package os/signal does not tell who
// sent a signal, and a signalfd needs the signal blocked in every thread, which
// the runtime undoes.
func (d *daemon) awaitShutdown() error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	termPipe = int32(ends[1])
	action := runtimeAction
	action.handler = termHandler()
	if err := swapAction(unix.SIGTERM, &action, nil); err != nil {
		return err
	}
	return d.poller.watch(ends[0], unix.EPOLLIN, func() {
		var info siginfo
		if _, err := unix.Read(ends[0], (*[unsafe.Sizeof(info)]byte)(unsafe.Pointer(&info))[:]); err == nil && info.fromHost() {
			d.shutDown()
		}
	})
}

// shutDown stops the main process, and then passes TERM on to every other. Init
// exits when all have gone or their time is up, and the kernel kills what is left.
func (d *daemon) shutDown() {
	if d.deadline != none {
		return
	}
	if d.poller.after(&d.deadline, shutdownGrace, func() { unix.Exit(0) }) != nil {
		unix.Exit(1)
	}
	for _, j := range d.jobs {
		if s := j.service; s != nil && !j.ended {
			if !s.stopping {
				j.status.ShutDown = true
				_ = s.stop(false) // the deadline stands
			}
			return
		}
	}
	d.continueShutdown()
}

// continueShutdown is called when no main process is left.
func (d *daemon) continueShutdown() {
	if d.deadline != none {
		_ = unix.Kill(-1, unix.SIGTERM) // there may be none
		d.wakeReaper()
	}
}

// exitIfShuttingDown is called when init has no children.
func (d *daemon) exitIfShuttingDown() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.deadline != none {
		unix.Exit(0)
	}
}
