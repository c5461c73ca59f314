package initd

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A poller calls a handler for as long as its descriptor is ready. A handler
// may also be called when it is not: the reaper can close a descriptor, and its
// number be reused, after the event for it was fetched.
type poller struct {
	fd       int
	handlers map[int]func()
}

func newPoller() (poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return poller{fd: fd, handlers: map[int]func(){}}, err
}

// watch sets the events and the handler of fd.
func (p poller) watch(fd int, events uint32, handler func()) error {
	op := unix.EPOLL_CTL_ADD
	if p.watching(fd) {
		op = unix.EPOLL_CTL_MOD
	}
	if err := unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}); err != nil {
		return err
	}
	p.handlers[fd] = handler
	return nil
}

func (p poller) watching(fd int) bool { return p.handlers[fd] != nil }

func (p poller) unwatch(fd int) {
	if p.watching(fd) {
		_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) // cannot fail for what was added
		delete(p.handlers, fd)
	}
}

// close unwatches and closes *fd. Closing alone would leave it watched while a
// child that has yet to exec holds a copy.
func (p poller) close(fd *int) {
	p.unwatch(*fd)
	closeFD(fd)
}

// after calls handler once, after a delay. The caller closes *timer.
func (p poller) after(timer *int, delay time.Duration, handler func()) (err error) {
	if *timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return err
	}
	if err := unix.TimerfdSettime(*timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(delay.Nanoseconds())}, nil); err != nil {
		return err
	}
	return p.watch(*timer, unix.EPOLLIN, func() {
		if _, err := unix.Read(*timer, scratch[:8]); err == nil {
			handler()
		}
	})
}

func (p poller) wait(events []unix.EpollEvent) ([]unix.EpollEvent, error) {
	n, err := unix.EpollWait(p.fd, events, -1)
	if errors.Is(err, unix.EINTR) { // a TERM came, or the container was thawed
		return nil, nil
	}
	return events[:max(n, 0)], err
}

func (p poller) dispatch(ready []unix.EpollEvent) {
	for _, event := range ready {
		if handler := p.handlers[int(event.Fd)]; handler != nil {
			handler()
		}
	}
}
