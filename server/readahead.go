package server

import (
	"context"
	"io"
	"sync"
	"time"
)

const (
	// maxReadAhead is how much of one connection's input may wait to be served.
	maxReadAhead = 32 << 20
	// A connection reads in small pieces until it has filled one, so that an idle
	// connection costs little.
	smallRead, largeRead = 4 << 10, 128 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([largeRead]byte) }}

// A readAhead holds a connection's input until its requests are served. Clients
// pipeline without reading, and would deadlock on the socket's buffer alone. It
// holds plain bytes, since a small request takes many times its size once parsed.
type readAhead struct {
	account *account
	// readable and writable each hold one wake-up.
	readable, writable chan struct{}

	mu     sync.Mutex // guards the fields below
	chunks [][]byte
	// Reading pauses while size is at the limit.
	size, limit int
	// end is why there will be no more input.
	end error
	// starved means that the consumer waits for input and has no whole request.
	starved bool
}

func newReadAhead(a *account) *readAhead {
	return &readAhead{account: a, limit: maxReadAhead, readable: make(chan struct{}, 1), writable: make(chan struct{}, 1)}
}

// fill reads source until it ends or ctx does, and returns why it stopped. While
// the buffer is full, it calls stalled once a second.
func (r *readAhead) fill(ctx context.Context, source io.Reader, stalled func()) (err error) {
	defer func() { r.finish(err) }()
	small := make([]byte, smallRead)
	for large := false; err == nil; {
		if err := r.awaitRoom(ctx, stalled); err != nil {
			return err
		}
		var n int
		if large {
			buffer := largeBuffers.Get().(*[largeRead]byte)
			n, err = r.readOnce(ctx, source, buffer[:])
			largeBuffers.Put(buffer)
		} else {
			n, err = r.readOnce(ctx, source, small)
		}
		large = n >= smallRead
	}
	return err
}

func (r *readAhead) awaitRoom(ctx context.Context, stalled func()) error {
	for {
		r.mu.Lock()
		full := r.size >= r.limit
		r.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-r.writable:
		case <-time.After(time.Second):
			stalled()
		case <-ctx.Done():
			return io.ErrClosedPipe
		}
	}
}

func (r *readAhead) readOnce(ctx context.Context, source io.Reader, buffer []byte) (int, error) {
	n, err := source.Read(buffer)
	if n == 0 {
		return 0, err
	}
	if refusal := r.account.charge(ctx, n); refusal != nil {
		return 0, refusal
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Small reads share a chunk, or a client that sends single bytes would cost more than it is charged.
	if last := len(r.chunks) - 1; last >= 0 && len(r.chunks[last])+n <= smallRead {
		r.chunks[last] = append(r.chunks[last], buffer[:n]...)
	} else {
		r.chunks = append(r.chunks, append([]byte(nil), buffer[:n]...))
	}
	r.size += n
	r.starved = false
	wake(r.readable)
	return n, err
}

// finish ends the input after what is buffered.
func (r *readAhead) finish(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil {
		r.end = cause
	}
	wake(r.readable)
}

// abort ends the input at once.
func (r *readAhead) abort(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.chunks, r.size, r.end = nil, 0, cause
	wake(r.readable)
	wake(r.writable)
}

// take moves buffered input to b. It returns 0 and no error if there is none yet,
// and the caller then waits on r.readable. The bytes stay charged to the account.
func (r *readAhead) take(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.starved = len(r.chunks) == 0; r.starved {
		return 0, r.end
	}
	n := copy(b, r.chunks[0])
	if r.chunks[0] = r.chunks[0][n:]; len(r.chunks[0]) == 0 {
		r.chunks[0], r.chunks = nil, r.chunks[1:]
	}
	r.size -= n
	wake(r.writable)
	return n, nil
}

func (r *readAhead) setLimit(limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limit = limit
}

func (r *readAhead) isStarved() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.starved
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
