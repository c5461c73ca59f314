package server

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A watchedListener can tell whether a client has connected that its accept loop
// has not finished with.
type watchedListener struct {
	*net.UnixListener
	// file is a second descriptor of the socket, since a listener cannot wait without accepting.
	file *os.File
	raw  syscall.RawConn
	// accepting is false only while the backlog is known to have been empty, and
	// the accept loop has come back for more.
	accepting atomic.Bool
}

func watchListener(l *net.UnixListener) (*watchedListener, error) {
	file, err := l.File()
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	raw, err := file.SyscallConn()
	return &watchedListener{UnixListener: l, file: file, raw: raw}, err
}

func (l *watchedListener) Accept() (net.Conn, error) {
	// If the wait fails, the listener is closed or past its deadline, and says so itself.
	_ = l.raw.Read(func(fd uintptr) bool {
		l.accepting.Store(isReadable(fd))
		return l.accepting.Load()
	})
	return l.UnixListener.Accept()
}

func (l *watchedListener) SetDeadline(t time.Time) error {
	return errors.Join(l.UnixListener.SetDeadline(t), l.file.SetDeadline(t))
}

func (l *watchedListener) Close() error { return errors.Join(l.UnixListener.Close(), l.file.Close()) }

func (l *watchedListener) hasNewClient() (waiting bool) {
	_ = l.raw.Control(func(fd uintptr) { waiting = isReadable(fd) })
	return waiting || l.accepting.Load()
}

func isReadable(fd uintptr) bool {
	for {
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
