// Package portpool hands out the host's ports for port mappings.
package portpool

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/pool"
)

var (
	// ErrExhausted means that every port of the pool is in use.
	ErrExhausted = fault.Exhausted.Of(fault.Port).Errorf("no port available")
	// ErrTaken means that a container or a host process holds the port.
	ErrTaken = fault.AlreadyExists.Of(fault.Port).Errorf("already in use")
)

// Pool hands out ports in ascending order, and then the one that has been free
// the longest. It skips those that a host process holds, and also keeps track
// of ports outside its range that were asked for by number. A number can be
// held once for each protocol, "tcp" and "udp", and each address of the host,
// and is free when nothing holds it. A Pool is safe for concurrent use.
type Pool struct {
	*ports
	address netip.Addr // zero for every address
}

// ports is what a Pool shares with those that [Pool.On] returns.
type ports struct {
	mu      sync.Mutex // guards holders, and keeps numbers in step with it
	numbers *pool.Pool
	holders map[uint16][]holder
}

type holder struct {
	protocol string
	address  netip.Addr
}

func (h holder) overlaps(other holder) bool {
	return h.protocol == other.protocol && (h.address == other.address || !h.address.IsValid() || !other.address.IsValid())
}

// New returns a pool of size ports that begins at first. Numbers that are not
// ports are left out.
func New(first, size uint32) *Pool {
	end := min(uint64(first)+uint64(size), math.MaxUint16+1)
	begin := min(max(uint64(first), 1), end)
	return &Pool{ports: &ports{numbers: pool.New(uint32(begin), uint32(end-begin)), holders: map[uint16][]holder{}}}
}

// On returns the same pool as seen from one IPv4 address of the host, or from
// all of them if address is zero. Two addresses can hold the same port.
func (p *Pool) On(address netip.Addr) *Pool { return &Pool{ports: p.ports, address: address} }

// Take reserves the port want, or the pool's next port if want is 0.
func (p *Pool) Take(protocol string, want uint16) (uint16, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := holder{protocol, p.address}
	if want == 0 {
		return p.takeNext(h)
	}
	if slices.ContainsFunc(p.holders[want], h.overlaps) {
		return 0, fmt.Errorf("%s port %d is %w by a container", protocol, want, ErrTaken)
	}
	if err := probe(h, want); err != nil {
		return 0, err
	}
	// The number may lie outside the range, or be held for another protocol or address.
	_ = p.numbers.Claim(uint32(want))
	p.holders[want] = append(p.holders[want], h)
	return want, nil
}

func (p *Pool) takeNext(h holder) (uint16, error) {
	// A port that is skipped goes to the back, so this tries each one once.
	for range p.numbers.Free() {
		n, err := p.numbers.Take()
		if err != nil {
			break
		}
		port := uint16(n)
		if err = probe(h, port); err == nil {
			p.holders[port] = []holder{h}
			return port, nil
		}
		p.numbers.Release(n)
		if !errors.Is(err, ErrTaken) {
			return 0, err
		}
	}
	return 0, ErrExhausted
}

// Restore marks a port as taken by an earlier server. Called before the first
// Take, it also makes the pool go on past the highest restored port.
func (p *Pool) Restore(protocol string, port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.numbers.Restore(uint32(port))
	if h := (holder{protocol, p.address}); !slices.Contains(p.holders[port], h) {
		p.holders[port] = append(p.holders[port], h)
	}
}

// Release gives a port back. It does nothing unless the port is taken.
func (p *Pool) Release(protocol string, port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holders[port] = slices.DeleteFunc(p.holders[port], func(h holder) bool { return h == holder{protocol, p.address} })
	if len(p.holders[port]) == 0 {
		delete(p.holders, port)
		p.numbers.Release(uint32(port))
	}
}

// Size returns the number of ports in the pool's range.
func (p *Pool) Size() int { return p.numbers.Size() }

// Free returns how many of them no container holds.
func (p *Pool) Free() int { return p.numbers.Free() }
