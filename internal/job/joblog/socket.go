package joblog

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/sockpath"
)

const (
	socketMode = 0o766
	// replay is how much earlier output a new reader gets.
	replay = 65535
	// maxReaders bounds one socket's readers. Any user of the host may connect.
	maxReaders = 64
	// lastCall is how long readers have to take the rest of an ended job's output.
	lastCall   = 10 * time.Second
	acceptWait = 100 * time.Millisecond
)

// A Socket serves one stream to whoever connects: a 4-byte big-endian offset,
// then the stream from that offset on.
type Socket struct {
	path     string
	listener *net.UnixListener
	accepted chan struct{} // closed when no more readers will come
	source   Source
	// busy counts the acceptor and the readers.
	busy sync.WaitGroup

	mu      sync.Mutex // guards readers
	readers map[*net.UnixConn]context.CancelFunc
}

// Listen serves source at path, until Close or until ctx ends.
func Listen(ctx context.Context, path string, source Source) (*Socket, error) {
	listener, err := sockpath.Listen("unix", path, socketMode)
	if err != nil {
		return nil, err
	}
	s := &Socket{
		path: path, listener: listener, source: source,
		accepted: make(chan struct{}), readers: map[*net.UnixConn]context.CancelFunc{},
	}
	s.busy.Go(func() { s.accept(ctx) })
	return s, nil
}

// Close removes the socket. Those who have connected still get the rest of the
// stream, if they take it promptly.
func (s *Socket) Close() {
	_ = os.Remove(s.path) // a file that stays goes with the job's directory
	// A deadline, since closing would drop connections that wait to be accepted.
	_ = s.listener.SetDeadline(time.Now())
	<-s.accepted
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.readers {
		_ = conn.SetWriteDeadline(time.Now().Add(lastCall))
	}
}

// Wait returns when the socket is closed and its source is no longer used.
func (s *Socket) Wait() { s.busy.Wait() }

func (s *Socket) accept(ctx context.Context) {
	defer close(s.accepted)
	defer func() { _ = s.listener.Close() }()
	for {
		switch conn, err := s.listener.AcceptUnix(); {
		case err == nil:
			s.admit(ctx, conn)
		case errors.Is(err, os.ErrDeadlineExceeded):
			s.admitWaiting(ctx)
			return
		default:
			time.Sleep(acceptWait) // out of descriptors
		}
	}
}

// admitWaiting takes the readers who connected just before the job ended.
func (s *Socket) admitWaiting(ctx context.Context) {
	_ = s.listener.SetDeadline(time.Now().Add(acceptWait))
	for polls(s.listener, unix.POLLIN) {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			return
		}
		s.admit(ctx, conn)
	}
}

func (s *Socket) admit(ctx context.Context, conn *net.UnixConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A reader of a silent job can leave unnoticed.
	for reader, cancel := range s.readers {
		if polls(reader, unix.POLLHUP) {
			cancel()
			delete(s.readers, reader)
		}
	}
	if len(s.readers) >= maxReaders {
		_ = conn.Close()
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s.readers[conn] = cancel
	s.busy.Go(func() {
		defer cancel()
		_ = s.serve(ctx, conn) // a reader's troubles are its own
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.readers, conn)
	})
}

func (s *Socket) serve(ctx context.Context, conn net.Conn) error {
	length, err := s.source.Length()
	if err != nil {
		return err
	}
	from := length - min(length, replay)
	if _, err := conn.Write(binary.BigEndian.AppendUint32(nil, uint32(from))); err != nil {
		return err
	}
	return s.source.Follow(ctx, from, func(_ uint64, data []byte) error {
		_, err := conn.Write(data)
		return err
	})
}

// polls reports whether a socket has the event now.
func polls(socket syscall.Conn, event int16) (has bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			state := []unix.PollFd{{Fd: int32(fd), Events: event}}
			_, _ = unix.Poll(state, 0)
			has = state[0].Revents&event != 0
		})
	}
	return has
}
