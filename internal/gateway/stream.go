package gateway

import (
	"io"
	"sync"
	"time"

	"connectrpc.com/connect"
)

// keepAliveInterval is below the minute after which proxies commonly cut a quiet connection.
const keepAliveInterval = 30 * time.Second

// A stream is the response of a streaming call.
type stream[T any] struct {
	mu    sync.Mutex // guards the fields below, and is held while a message is sent
	to    *connect.ServerStream[T]
	timer *time.Timer
}

func (s *stream[T]) send(message *T) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.to == nil {
		return io.ErrClosedPipe
	}
	if s.timer != nil {
		s.timer.Reset(keepAliveInterval)
	}
	return s.to.Send(message)
}

// begin sends the first message, and from then on keepAlive whenever the stream is quiet.
func (s *stream[T]) begin(first, keepAlive *T) error {
	s.mu.Lock()
	s.timer = time.AfterFunc(keepAliveInterval, func() { _ = s.send(keepAlive) }) // The handler notices a broken stream.
	s.mu.Unlock()
	return s.send(first)
}

func (s *stream[T]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.to = nil; s.timer != nil {
		s.timer.Stop()
	}
}

// A writerFunc is an [io.Writer] that takes all or nothing.
type writerFunc func([]byte) error

func (f writerFunc) Write(data []byte) (int, error) {
	if err := f(data); err != nil {
		return 0, err
	}
	return len(data), nil
}
