// Package spare holds file descriptors back, so that a server that has run out
// can still do what frees some: destroy containers and turn clients away.
package spare

import (
	"sync"

	"golang.org/x/sys/unix"
)

const size = 48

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
	for r.borrowers == 0 && len(r.held) < size {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return
		}
		r.held = append(r.held, fd)
	}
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
	if len(r.held) <= size*2/3 {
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
