package container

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

// A janitor finishes teardowns in the background and retries them until they work.
type janitor struct {
	log     *slog.Logger
	backlog chan struct{}
	// ctx ends at close, and retries with it. The next server goes on.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // guards pending
	pending map[chan struct{}]struct{}
}

func newJanitor(log *slog.Logger) *janitor {
	j := &janitor{log: log, backlog: make(chan struct{}, maxBacklog), pending: map[chan struct{}]struct{}{}}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	return j
}

// throttle waits for room in the backlog.
func (j *janitor) throttle() {
	select {
	case j.backlog <- struct{}{}:
		<-j.backlog
	case <-time.After(backlogPatience):
	}
}

// add starts a teardown and returns a channel that closes after its first attempt.
func (j *janitor) add(id string, tearDown func(context.Context) error) <-chan struct{} {
	tried, done := make(chan struct{}), make(chan struct{})
	j.mu.Lock()
	j.pending[done] = struct{}{}
	j.mu.Unlock()

	go func() {
		err := j.attempt(tearDown)
		close(tried)
		for pause := firstRetry; err != nil; pause = min(2*pause, slowestRetry) {
			j.log.Warn("teardown failed and will be tried again", "id", id, "error", err)
			select {
			case <-j.ctx.Done():
				return
			case <-time.After(pause):
				err = j.attempt(tearDown)
			}
		}
		j.mu.Lock()
		delete(j.pending, done)
		j.mu.Unlock()
		close(done)
	}()
	return tried
}

func (j *janitor) attempt(tearDown func(context.Context) error) error {
	select {
	case j.backlog <- struct{}{}:
		defer func() { <-j.backlog }()
	case <-j.ctx.Done():
		return j.ctx.Err()
	}
	ctx, cancel := context.WithTimeout(j.ctx, kernelTimeout)
	defer cancel()
	return tearDown(ctx)
}

// wait reports whether the teardowns that are pending now finish before ctx ends.
func (j *janitor) wait(ctx context.Context) bool {
	j.mu.Lock()
	pending := slices.Collect(maps.Keys(j.pending))
	j.mu.Unlock()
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
func (j *janitor) settle() {
	ctx, cancel := context.WithTimeout(j.ctx, 5*time.Second)
	defer cancel()
	j.wait(ctx)
}

func (j *janitor) close(ctx context.Context) bool {
	defer j.cancel()
	return j.wait(ctx)
}
