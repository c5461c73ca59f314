package cgroup

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// v1 announces that a group is out of memory before it picks a victim, and
// also when there turns out to be none. So the count of kills is read again
// after pauses that double from the first of these to the last.
const firstRecheck, lastRecheck = time.Millisecond, 8 * time.Second

// Watcher reports out-of-memory kills in any number of groups. It costs one
// descriptor for each, and nothing while they are quiet.
type Watcher struct {
	epoll *os.File

	mu      sync.Mutex // guards the fields below, and epoll against Close
	watches map[int32]*watch
	closed  bool
}

type watch struct {
	group Group
	onOOM func()

	mu      sync.Mutex // guards the fields below
	kills   uint64     // already reported
	recheck *time.Timer
	stopped bool
}

// NewWatcher returns a running Watcher.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch for out-of-memory kills: %w", err)
	}
	// Non-blocking hands the wait to the runtime's poller, where Close ends it.
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("watch for out-of-memory kills: %w", err)
	}
	w := &Watcher{epoll: os.NewFile(uintptr(fd), "epoll"), watches: make(map[int32]*watch)}
	go w.run()
	return w, nil
}

// Watch calls onOOM, on a goroutine of its own, whenever g.OOMKills has risen;
// kills from before the call count. A call of onOOM can still be under way when
// stop returns. stop may be called more than once, and from onOOM.
func (w *Watcher) Watch(g Group, onOOM func()) (stop func(), err error) {
	fd, events, err := g.openOOMSignal()
	if err != nil {
		return nil, fmt.Errorf("watch cgroup %s for out-of-memory kills: %w", g.Path, err)
	}
	entry := &watch{group: g, onOOM: onOOM}
	if err := w.add(fd, events, entry); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("watch cgroup %s for out-of-memory kills: %w", g.Path, err)
	}
	entry.check(0)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.watches[int32(fd)] == entry {
			w.drop(int32(fd))
		}
	}, nil
}

// Close stops every watch.
func (w *Watcher) Close() {
	w.mu.Lock()
	for fd := range w.watches {
		w.drop(fd)
	}
	w.closed = true
	w.mu.Unlock()
	_ = w.epoll.Close() // waits for run, which may need the lock
}

func (w *Watcher) add(fd int, events uint32, entry *watch) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return os.ErrClosed
	}
	// Edge-triggered, so the descriptor never has to be read.
	event := unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(fd)}
	if err := unix.EpollCtl(int(w.epoll.Fd()), unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return err
	}
	w.watches[event.Fd] = entry
	return nil
}

// drop needs w.mu held. Closing the descriptor takes it out of the epoll set.
func (w *Watcher) drop(fd int32) {
	entry := w.watches[fd]
	delete(w.watches, fd)
	_ = unix.Close(int(fd))
	entry.mu.Lock()
	defer entry.mu.Unlock()
	entry.stopped = true
}

func (w *Watcher) run() {
	conn, err := w.epoll.SyscallConn()
	if err != nil {
		return // closed already
	}
	events := make([]unix.EpollEvent, 64)
	_ = conn.Read(func(fd uintptr) (done bool) {
		for {
			// With no timeout the call never sleeps, so nothing interrupts it.
			n, _ := unix.EpollWait(int(fd), events, 0)
			if n <= 0 {
				return false
			}
			for _, event := range events[:n] {
				w.mu.Lock()
				entry := w.watches[event.Fd]
				w.mu.Unlock()
				if entry != nil {
					entry.check(firstRecheck)
				}
			}
		}
	})
}

// check reports new kills. If there are none and the news may be early, it
// looks again after pause, unless that is 0.
func (e *watch) check(pause time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return
	}
	kills, err := e.group.OOMKills()
	early := !gone(err) && (err != nil || !e.group.v2())
	switch {
	case kills > e.kills:
		e.kills = kills
		go e.onOOM()
	case early && pause > 0 && pause <= lastRecheck:
		if e.recheck != nil {
			e.recheck.Stop()
		}
		e.recheck = time.AfterFunc(pause, func() { e.check(2 * pause) })
	}
}

// openOOMSignal returns a descriptor that gets the given epoll events when the
// group runs out of memory, and at times for other reasons.
func (g Group) openOOMSignal() (fd int, events uint32, err error) {
	file, err := unix.Open(g.oomFile(), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil || g.v2() {
		return file, unix.EPOLLPRI, err
	}
	defer func() { _ = unix.Close(file) }()
	if fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return -1, 0, err
	}
	if err := write(g.file(memory, "cgroup.event_control"), fmt.Sprintf("%d %d", fd, file)); err != nil {
		_ = unix.Close(fd)
		return -1, 0, err
	}
	return fd, unix.EPOLLIN, nil
}
