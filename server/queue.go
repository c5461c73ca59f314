package server

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	// Past either of these, a connection is not read until its requests have run.
	maxQueuedRequests = 16384
	maxQueuedBytes    = 32 << 20

	// maxServerBytes bounds all queues together. Each connection's first
	// freeBytes do not count, so that others' bulk never keeps a Ping out.
	maxServerBytes = 512 << 20
	freeBytes      = 64 << 10

	// requestOverhead is about what a queued request costs besides its bytes.
	requestOverhead = 128
)

var errServerFull = fault.New("the server holds too many unanswered requests: the limit is 512 MiB in all",
	"read replies before sending more")

// A budget counts the bytes that all connections have queued.
type budget struct{ used atomic.Int64 }

// An item is a request, or the error that ends the connection's input.
type item struct {
	message *proto.Message
	cost    int
	err     error
}

// A queue reads requests ahead of the one being served. Clients pipeline
// without reading, and would deadlock on the socket's buffer alone.
type queue struct {
	source io.Reader
	budget *budget
	// unbilled is what has been read since the last request was queued.
	unbilled int

	mu     sync.Mutex // guards the fields below
	change sync.Cond
	items  []item
	bytes  int
	closed bool
}

func newQueue(ctx context.Context, source io.Reader, b *budget) *queue {
	q := &queue{source: source, budget: b}
	q.change.L = &q.mu
	context.AfterFunc(ctx, q.close)
	return q
}

// fill reads until the input ends, and returns why it did. While the queue is
// full, it calls stalled once a second.
func (q *queue) fill(stalled func()) error {
	frames := proto.NewReader(q, proto.MaxRequestSize)
	for {
		message, err := frames.Read()
		if err == nil {
			message.Payload = bytes.Clone(message.Payload)
			err = q.charge(requestOverhead)
		}
		q.mu.Lock()
		q.items = append(q.items, item{message, q.unbilled, err})
		q.unbilled = 0
		q.change.Broadcast()
		for err == nil && !q.closed && (len(q.items) >= maxQueuedRequests || q.bytes >= maxQueuedBytes) {
			timer := time.AfterFunc(time.Second, func() { stalled(); q.change.Broadcast() })
			q.change.Wait()
			timer.Stop()
		}
		q.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// Read charges for bytes as they arrive, whatever length was announced.
func (q *queue) Read(b []byte) (int, error) {
	n, err := q.source.Read(b)
	if refusal := q.charge(n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func (q *queue) charge(n int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return io.ErrClosedPipe
	}
	q.unbilled += n
	if q.resize(q.bytes+n) > maxServerBytes && q.bytes > freeBytes {
		return errServerFull
	}
	return nil
}

// resize sets what the queue holds and returns what the server does.
func (q *queue) resize(to int) int64 {
	delta := max(to, freeBytes) - max(q.bytes, freeBytes)
	q.bytes = to
	return q.budget.used.Add(int64(delta))
}

// next waits for a request. Its bytes stay charged until done is called.
func (q *queue) next() (message *proto.Message, done func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 && !q.closed {
		q.change.Wait()
	}
	if q.closed {
		return nil, nil, io.ErrClosedPipe
	}
	first := q.items[0]
	if first.err != nil {
		return nil, nil, first.err
	}
	q.items[0], q.items = item{}, q.items[1:]
	return first.message, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if !q.closed {
			q.resize(q.bytes - first.cost)
			q.change.Broadcast()
		}
	}, nil
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.items = true, nil
	q.resize(0)
	q.change.Broadcast()
}
