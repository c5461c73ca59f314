// Package initd is a container's PID 1. It starts jobs, spools and logs their
// output, supervises the main process, reaps orphans, and keeps exit statuses
// until the server has stored them.
//
// It lives under the container's memory and pids limits, among processes that
// may be hostile, and there may be a thousand of it. So it holds no output in
// memory, never waits for a job or for the server, makes no thread after it has
// started, and sleeps until something happens.
package initd

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A daemon is all of init's state.
type daemon struct {
	// mu guards everything below. The event loop and the reaper take turns.
	mu     sync.Mutex
	poller poller
	server *connection // nil while the server is away
	// features is what this init speaks: none until the first Hello.
	features  initwire.Mask
	jobs      map[uint32]*job // until they are released
	running   map[int]*job    // by pid, until they are reaped
	forked    chan struct{}   // wakes a reaper that had no children
	null      int             // /dev/null
	relayPipe *[2]int         // an empty pipe, once relay has needed one
	heap      heap
	// deadline is the timer of a shutdown, or none before the host has sent TERM.
	deadline int
}

// scratch is for data in passing. Its pages cost nothing until they are used.
var scratch [32 << 10]byte

// Run serves the socket at [initwire.ControlFD]. It returns only on failure, and
// exits when the host shuts the container down.
func Run() error {
	if unix.Getpid() != 1 {
		return errors.New("not PID 1: only wardend starts this program, inside a container")
	}
	if err := harden(); err != nil {
		return err
	}
	d := &daemon{jobs: map[uint32]*job{}, running: map[int]*job{}, forked: make(chan struct{}, 1), deadline: none}
	var err error
	if d.null, err = unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return failed("open /dev/null", err)
	}
	if d.poller, err = newPoller(); err != nil {
		return failed("create epoll", err)
	}
	if err := d.listen(); err != nil {
		return failed("listen on the control socket", err)
	}
	if err := d.awaitShutdown(); err != nil {
		return failed("handle TERM", err)
	}
	go d.reapForever()
	return d.loop()
}

func (d *daemon) loop() error {
	events := make([]unix.EpollEvent, 32)
	for {
		ready, err := d.poller.wait(events)
		if err != nil {
			return failed("wait for events", err)
		}
		d.mu.Lock()
		d.poller.dispatch(ready)
		d.heap.spend(wakeCost)
		d.mu.Unlock()
	}
}

// failed names the operation in a fatal error. Package fmt would add a third to
// the size of the program.
func failed(operation string, err error) error {
	return errors.New(operation + ": " + err.Error())
}

// errnoOf returns the number of a system call's error, and 0 for nil.
func errnoOf(err error) unix.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EIO
}

// none marks a descriptor that is not open.
const none = -1

// closeFD closes *fd unless it is none, and makes it none.
func closeFD(fd *int) {
	if *fd != none {
		_ = unix.Close(*fd) // the descriptor is gone whatever close says
		*fd = none
	}
}

func closeAll(fds []int) {
	for i := range fds {
		closeFD(&fds[i])
	}
}
