package machine

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxBacklog is how many teardowns may be under way before Destroy waits,
	// so that clients cannot outrun the kernel.
	maxBacklog = 64
	// backlogPatience bounds that wait, since a hung iptables must not stop Destroy.
	backlogPatience = 2 * time.Second

	firstRetry, slowestRetry = 50 * time.Millisecond, 2 * time.Second
)

// A teardownQueue finishes teardowns in the background and retries them until they work.
type teardownQueue struct {
	log     *slog.Logger
	backlog chan struct{}
	// ctx ends at close, and retries with it. The next server goes on.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // guards pending
	pending map[chan struct{}]struct{}
}

func newTeardownQueue(log *slog.Logger) *teardownQueue {
	q := &teardownQueue{log: log, backlog: make(chan struct{}, maxBacklog), pending: map[chan struct{}]struct{}{}}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	return q
}

// throttle waits for room in the backlog.
func (q *teardownQueue) throttle() {
	select {
	case q.backlog <- struct{}{}:
		<-q.backlog
	case <-time.After(backlogPatience):
	}
}

// add starts a teardown and returns a channel that closes after its first attempt.
func (q *teardownQueue) add(id string, tearDown func(context.Context) error) <-chan struct{} {
	tried, done := make(chan struct{}), make(chan struct{})
	q.mu.Lock()
	q.pending[done] = struct{}{}
	q.mu.Unlock()

	go func() {
		err := q.attempt(tearDown)
		close(tried)
		for pause := firstRetry; err != nil; pause = min(2*pause, slowestRetry) {
			q.log.Warn("teardown failed and will be tried again", "id", id, "error", err)
			select {
			case <-q.ctx.Done():
				return
			case <-time.After(pause):
				err = q.attempt(tearDown)
			}
		}
		q.mu.Lock()
		delete(q.pending, done)
		q.mu.Unlock()
		close(done)
	}()
	return tried
}

func (q *teardownQueue) attempt(tearDown func(context.Context) error) error {
	select {
	case q.backlog <- struct{}{}:
		defer func() { <-q.backlog }()
	case <-q.ctx.Done():
		return q.ctx.Err()
	}
	ctx, cancel := context.WithTimeout(q.ctx, kernelTimeout)
	defer cancel()
	return tearDown(ctx)
}

// wait reports whether the teardowns that are pending now finish before ctx ends.
func (q *teardownQueue) wait(ctx context.Context) bool {
	q.mu.Lock()
	pending := slices.Collect(maps.Keys(q.pending))
	q.mu.Unlock()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// settle gives pending teardowns a moment to return what they hold.
func (q *teardownQueue) settle() {
	ctx, cancel := context.WithTimeout(q.ctx, 5*time.Second)
	defer cancel()
	q.wait(ctx)
}

func (q *teardownQueue) close(ctx context.Context) bool {
	defer q.cancel()
	return q.wait(ctx)
}
