// Package pool hands out numbers from a range: uids, subnets, ports.
package pool

import (
	"container/list"
	"errors"
	"sync"
)

// The reasons why a pool refuses.
var (
	ErrExhausted = errors.New("the pool is exhausted")
	ErrTaken     = errors.New("already in use")
	ErrOutside   = errors.New("outside the pool")
)

// Pool hands out entries that were never used in ascending order, and then the
// one that has been free the longest. It is safe for concurrent use, and its
// memory grows with the entries touched, not with its size.
type Pool struct {
	first, size uint32

	mu       sync.Mutex // guards the rest
	origin   uint32     // offset at which the ascending pass begins
	passed   uint32     // entries that the pass has left behind
	taken    map[uint32]struct{}
	released list.List // of uint32, longest free first
	places   map[uint32]*list.Element
}

// New returns a pool of size entries that begins at first.
//
// It needs no delay before reuse: a released entry comes back only when every
// other free one was released after it.
func New(first, size uint32) *Pool {
	return &Pool{
		first:  first,
		size:   size,
		taken:  map[uint32]struct{}{},
		places: map[uint32]*list.Element{},
	}
}

// Take returns the next free entry, or ErrExhausted.
func (p *Pool) Take() (uint32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.passed < p.size {
		n := p.first + uint32((uint64(p.origin)+uint64(p.passed))%uint64(p.size))
		p.passed++
		if !p.isTaken(n) && p.places[n] == nil {
			p.hold(n)
			return n, nil
		}
	}
	oldest := p.released.Front()
	if oldest == nil {
		return 0, ErrExhausted
	}
	n := oldest.Value.(uint32)
	p.hold(n)
	return n, nil
}

// Claim takes the entry n, or returns ErrOutside or ErrTaken.
func (p *Pool) Claim(n uint32) error {
	if !p.contains(n) {
		return ErrOutside
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isTaken(n) {
		return ErrTaken
	}
	p.hold(n)
	return nil
}

// Restore marks n as taken by an earlier server. Called before the first Take,
// it also makes the pool go on past the highest restored entry. An entry
// outside the pool is ignored, since the pool may have been reconfigured.
func (p *Pool) Restore(n uint32) {
	if !p.contains(n) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hold(n)
	if p.passed == 0 {
		p.origin = max(p.origin, n-p.first+1)
	}
}

// Release frees n. It does nothing unless n is taken.
func (p *Pool) Release(n uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isTaken(n) {
		delete(p.taken, n)
		p.places[n] = p.released.PushBack(n)
	}
}

// Size returns the number of entries, taken or not.
func (p *Pool) Size() int { return int(p.size) }

// Free returns the number of entries that are not taken.
func (p *Pool) Free() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int(p.size) - len(p.taken)
}

func (p *Pool) contains(n uint32) bool { return n >= p.first && n-p.first < p.size }

func (p *Pool) isTaken(n uint32) bool {
	_, ok := p.taken[n]
	return ok
}

func (p *Pool) hold(n uint32) {
	p.taken[n] = struct{}{}
	if place := p.places[n]; place != nil {
		p.released.Remove(place)
		delete(p.places, n)
	}
}
