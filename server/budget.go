package server

import (
	"context"
	"sync"
	"time"

	"github.com/warden/warden/internal/fault"
)

const (
	// maxServerBytes bounds what all connections hold in requests and replies. Go's
	// collector lets the heap grow to twice what is live, so this takes under 512 MiB.
	maxServerBytes = 192 << 20
	// freeBytes of each connection do not count, so that others' bulk never delays a Ping.
	freeBytes = 16 << 10
	// roomPatience is how long a connection waits for room before it takes another's.
	roomPatience = time.Second
)

var errServerFull = fault.Exhausted.New("the server holds too many unanswered requests, and this connection holds the most",
	"read replies before sending more")

// A budget shares the server's memory among its connections. When it runs out,
// the connection that holds the most is closed, so no client can lock others out.
type budget struct {
	limit    int
	patience time.Duration

	mu       sync.Mutex // guards the fields below and the accounts' held and closed
	used     int
	accounts map[*account]struct{}
	// freed is closed and replaced when bytes are returned. It is nil while nobody waits.
	freed chan struct{}
}

// An account is one connection's share of a budget.
type account struct {
	budget *budget
	// evict closes the connection. It is called under the budget's lock.
	evict  func()
	held   int
	closed bool
}

func newBudget(limit int, patience time.Duration) *budget {
	return &budget{limit: limit, patience: patience, accounts: map[*account]struct{}{}}
}

func (b *budget) open(evict func()) *account {
	a := &account{budget: b, evict: evict}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// charge takes n bytes from the budget, and fails if the account is closed instead.
func (a *account) charge(ctx context.Context, n int) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := func() bool { return a.held+n <= freeBytes || b.used+n <= b.limit }
	if !fits() {
		patience, cancel := context.WithTimeout(ctx, b.patience)
		defer cancel()
		for !fits() && !a.closed && patience.Err() == nil {
			b.awaitFreed(patience)
		}
	}
	for !fits() && !a.closed {
		largest := a
		for other := range b.accounts {
			// A connection that has gone takes no other's room.
			if other.held > max(largest.held, a.held+n) && ctx.Err() == nil {
				largest = other
			}
		}
		largest.closeLocked()
		largest.evict()
	}
	if a.closed {
		return errServerFull
	}
	a.resize(a.held + n)
	return nil
}

// awaitFreed lets go of b.mu while it waits.
func (b *budget) awaitFreed(ctx context.Context) {
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed := b.freed
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-freed:
	case <-ctx.Done():
	}
}

func (a *account) refund(n int) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if !a.closed {
		a.resize(a.held - n)
	}
}

func (a *account) close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.closeLocked()
}

func (a *account) closeLocked() {
	a.resize(0)
	a.closed = true
	delete(a.budget.accounts, a)
}

func (a *account) resize(to int) {
	b, delta := a.budget, max(to, freeBytes)-max(a.held, freeBytes)
	a.held, b.used = to, b.used+delta
	if delta < 0 && b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
