// Package fdreserve holds file descriptors back, so that a server that has run out
// can still do what frees some: destroy containers and turn clients away.
package fdreserve

import (
	"sync"

	"golang.org/x/sys/unix"
)

// size is what the reserve holds, and least what a borrower can work with.
const size, least = 48, 32

// A Reserve is empty until its first Fill.
type Reserve struct {
	mu        sync.Mutex // guards the fields below
	held      []int
	borrowers int
}

// Fill takes as many descriptors as are missing and free, unless the reserve is lent.
func (r *Reserve) Fill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers == 0 {
		_ = r.grow(size) // the next Fill may find more
	}
}

// Check fails if the caller has taken, or would take, descriptors that are only
// free because the reserve is lent.
func (r *Reserve) Check() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowers > 0 {
		defer r.shrink(0)
	}
	return r.grow(least)
}

func (r *Reserve) grow(to int) error {
	for len(r.held) < to {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return err
		}
		r.held = append(r.held, fd)
	}
	return nil
}

// Borrow frees the whole reserve until giveBack is called.
func (r *Reserve) Borrow() (giveBack func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.borrowers++
	r.shrink(0)
	return func() {
		r.mu.Lock()
		r.borrowers--
		r.mu.Unlock()
		r.Fill()
	}
}

// Yield frees one descriptor for good, and reports false instead if that would
// leave too few to borrow.
func (r *Reserve) Yield() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.held) <= least {
		return false
	}
	r.shrink(len(r.held) - 1)
	return true
}

func (r *Reserve) shrink(keep int) {
	for _, fd := range r.held[keep:] {
		_ = unix.Close(fd)
	}
	r.held = r.held[:keep]
}
