package container

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxShelves is for the configured rootfs and the three others last asked for.
	maxShelves = 4
	// refillDelay keeps the making of a replacement out of the way of the
	// requests that follow a Create, which take a few milliseconds in all.
	refillDelay = 100 * time.Millisecond
)

// A shelf holds the warm shells of one blueprint, oldest first, which keeps
// addresses and uids in ascending order.
type shelf struct {
	blueprint
	shells []*shell
}

// A warmPool makes shells ahead of the Creates that will want them.
type warmPool struct {
	host *Host
	// building is held for writing by the one build under way, and for reading
	// by whoever needs there to be none.
	building sync.RWMutex

	mu        sync.Mutex // guards the fields below and the shelves' shells
	shelves   []*shelf   // the most recently used first
	refilling bool
	closed    bool
}

func newWarmPool(h *Host) *warmPool { return &warmPool{host: h} }

// take returns a warm shell of the blueprint, or nil.
func (p *warmPool) take(b blueprint) *shell {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, shelf := range p.shelves {
		for shelf.key == b.key && len(shelf.shells) > 0 {
			s := shelf.shells[0]
			shelf.shells = slices.Delete(shelf.shells, 0, 1)
			if !s.initDied.Load() {
				return s
			}
			p.host.discard(s)
		}
	}
	return nil
}

// stock has shells of a blueprint kept ready from now on.
func (p *warmPool) stock(b blueprint) {
	if p.host.config.Server.WarmContainers == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear(func(old *shelf) bool { return old.name == b.name && old.key != b.key })
	wanted := &shelf{blueprint: b}
	if i := slices.IndexFunc(p.shelves, func(old *shelf) bool { return old.key == b.key }); i >= 0 {
		wanted = p.shelves[i]
		p.shelves = slices.Delete(p.shelves, i, i+1)
	}
	p.shelves = slices.Insert(p.shelves, 0, wanted)
	if len(p.shelves) > maxShelves {
		stalest := p.shelves[maxShelves]
		if stalest.name == p.host.config.Server.Rootfs {
			stalest = p.shelves[maxShelves-1]
		}
		p.clear(func(old *shelf) bool { return old == stalest })
	}
	if !p.refilling && !p.closed {
		p.refilling = true
		time.AfterFunc(refillDelay, func() {
			for p.buildOne() {
			}
		})
	}
}

// clear removes shelves and discards their shells. The caller holds p.mu.
func (p *warmPool) clear(unwanted func(*shelf) bool) {
	p.shelves = slices.DeleteFunc(p.shelves, func(shelf *shelf) bool {
		if !unwanted(shelf) {
			return false
		}
		for _, s := range shelf.shells {
			p.host.discard(s)
		}
		return true
	})
}

// buildOne adds a shell to the first shelf that is short, and reports whether to go on.
func (p *warmPool) buildOne() bool {
	p.building.Lock()
	defer p.building.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.shelves, func(shelf *shelf) bool { return len(shelf.shells) < p.host.config.Server.WarmContainers })
	if p.refilling = i >= 0 && !p.closed; !p.refilling {
		return false
	}
	short := p.shelves[i]

	p.mu.Unlock()
	s, err := p.host.provision(short.blueprint, netip.Addr{})
	p.mu.Lock()

	switch {
	case isScarcity(err):
		p.refilling = false // until the next Create
	case err != nil:
		p.host.log.Warn("failed to make a warm container", "rootfs", short.name, "error", err)
		p.clear(func(shelf *shelf) bool { return shelf == short })
	case slices.Contains(p.shelves, short):
		short.shells = append(short.shells, s)
	default:
		p.host.discard(s)
	}
	return p.refilling
}

// without runs f once the unwanted shelves' shells, and all other shells on
// their way out, have returned what they held. No warm shell is made meanwhile.
func (p *warmPool) without(unwanted func(*shelf) bool, f func()) {
	p.building.RLock()
	defer p.building.RUnlock()
	p.mu.Lock()
	p.clear(unwanted)
	p.mu.Unlock()
	p.host.janitor.settle()
	f()
}

// count returns how many warm shells there are.
func (p *warmPool) count() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, shelf := range p.shelves {
		n += len(shelf.shells)
	}
	return n
}

func (p *warmPool) close() {
	p.building.RLock()
	defer p.building.RUnlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.clear(func(*shelf) bool { return true })
}
