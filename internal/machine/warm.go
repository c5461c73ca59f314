package machine

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/disk"
)

const (
	// maxStocks is for the configured rootfs and the three others last asked for.
	maxStocks = 4
	// refillDelay keeps the making of a replacement out of the way of the
	// requests that follow a Create, which take a few milliseconds in all.
	refillDelay = 100 * time.Millisecond
)

// A stock holds the warm machines of one template. They are oldest first, which
// keeps addresses and uids in ascending order.
type stock struct {
	template template
	machines []*Machine
	demand
}

// A builder makes and removes the machines of a warm pool.
type builder interface {
	buildWarm(template) (*Machine, error)
	discard(*Machine)
	// awaitTeardowns gives discarded machines a moment to return what they hold.
	awaitTeardowns()
}

// A warmPool builds machines ahead of the Creates that will want them.
type warmPool struct {
	builder builder
	log     *slog.Logger
	// size is how many machines each stock should have, and maxExtra how many more
	// all stocks together may have after a burst.
	size, maxExtra int
	// defaultRootfs names the stock that never makes room for another.
	defaultRootfs string

	// building is held for writing by the one build under way, and for reading
	// by whoever needs there to be none.
	building sync.RWMutex

	mu        sync.Mutex // guards the fields below and the stocks' machines
	stocks    []*stock   // the most recently used first
	refilling bool
	reviewing bool
	lastTake  time.Time
	closed    bool
}

// take returns a warm machine of the template, or nil.
func (p *warmPool) take(t template) (m *Machine) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.stocks, func(s *stock) bool { return s.template.equal(t) })
	if i < 0 {
		return nil
	}
	s := p.stocks[i]
	for m == nil && len(s.machines) > 0 {
		m = s.machines[0]
		s.machines = slices.Delete(s.machines, 0, 1)
		if m.run.Load().initExited.Load() {
			p.builder.discard(m)
			m = nil
		}
	}
	p.noteTake(s, m != nil)
	return m
}

// keepWarm has machines of a template kept ready from now on.
func (p *warmPool) keepWarm(t template) {
	if p.size == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evict(func(old *stock) bool { return old.template.name == t.name && old.template.key != t.key })
	wanted := &stock{template: t}
	if i := slices.IndexFunc(p.stocks, func(old *stock) bool { return old.template.equal(t) }); i >= 0 {
		wanted = p.stocks[i]
		p.stocks = slices.Delete(p.stocks, i, i+1)
	}
	p.stocks = slices.Insert(p.stocks, 0, wanted)
	if len(p.stocks) > maxStocks {
		oldest := p.stocks[maxStocks]
		if oldest.template.name == p.defaultRootfs && !oldest.template.keep && oldest.template.setID == (sandbox.SetID{}) {
			oldest = p.stocks[maxStocks-1]
		}
		p.evict(func(old *stock) bool { return old == oldest })
	}
	if !p.refilling && !p.closed {
		p.refilling = true
		time.AfterFunc(refillDelay, p.refill)
	}
}

func (p *warmPool) refill() {
	for p.buildOne() {
	}
}

// evict removes stocks and discards their machines. The caller holds p.mu.
func (p *warmPool) evict(unwanted func(*stock) bool) {
	p.stocks = slices.DeleteFunc(p.stocks, func(s *stock) bool {
		if !unwanted(s) {
			return false
		}
		for _, m := range s.machines {
			p.builder.discard(m)
		}
		return true
	})
}

// buildOne adds a machine to the first stock that is short, and reports whether to go on.
func (p *warmPool) buildOne() bool {
	p.building.Lock()
	defer p.building.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.stocks, func(s *stock) bool { return len(s.machines) < p.size })
	urgent := i >= 0
	if !urgent {
		i = slices.IndexFunc(p.stocks, func(s *stock) bool { return len(s.machines) < p.target(s) })
	}
	if p.refilling = i >= 0 && !p.closed; !p.refilling {
		return false
	}
	// Machines for the next burst must not take the CPU from this one.
	if !urgent && time.Since(p.lastTake) < refillDelay {
		time.AfterFunc(refillDelay, p.refill)
		return false
	}
	short := p.stocks[i]

	p.mu.Unlock()
	m, err := p.builder.buildWarm(short.template)
	p.mu.Lock()

	switch {
	case isPoolEmpty(err), errors.Is(err, disk.ErrFull):
		p.refilling = false // The next Create starts the refill again.
	case err != nil:
		p.log.Warn("failed to make a warm container", "rootfs", short.template.name, "error", err)
		p.evict(func(s *stock) bool { return s == short })
	case slices.Contains(p.stocks, short):
		short.machines = append(short.machines, m)
	default:
		p.builder.discard(m)
	}
	return p.refilling
}

// evictDuring runs f once the unwanted stocks' machines, and all others that are
// being torn down, have returned what they held. No warm machine is built meanwhile.
func (p *warmPool) evictDuring(unwanted func(*stock) bool, f func()) {
	p.building.RLock()
	defer p.building.RUnlock()
	p.mu.Lock()
	p.evict(unwanted)
	p.mu.Unlock()
	p.builder.awaitTeardowns()
	f()
}

// count returns how many warm machines there are.
func (p *warmPool) count() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.stocks {
		n += len(s.machines)
	}
	return n
}

func (p *warmPool) close() {
	p.building.RLock()
	defer p.building.RUnlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.evict(func(*stock) bool { return true })
}
