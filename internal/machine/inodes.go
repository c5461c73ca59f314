package machine

import (
	"maps"
	"sync"
	"time"
)

const (
	inodeCheckInterval = 2 * time.Second
	reasonInodeLimit   = "inode limit exceeded"
)

// An inodeMonitor enforces the inode limits that the kernel cannot, by having
// containers stopped that are past them. Its one timer runs only while there are some.
type inodeMonitor struct {
	mu      sync.Mutex // guards the fields below
	limits  map[*Machine]uint64
	running bool
}

func (p *inodeMonitor) watch(m *Machine, limit uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limits == nil {
		p.limits = map[*Machine]uint64{}
	}
	p.limits[m] = limit
	if !p.running {
		p.running = true
		time.AfterFunc(inodeCheckInterval, p.check)
	}
}

func (p *inodeMonitor) forget(m *Machine) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.limits, m)
}

func (p *inodeMonitor) check() {
	p.mu.Lock()
	limits := maps.Clone(p.limits)
	p.mu.Unlock()
	for m, limit := range limits {
		m.notify(func(h *Handlers) {
			if _, used, err := m.disk.Usage(); err == nil && used > limit {
				h.Failed(reasonInodeLimit)
			}
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running = len(p.limits) > 0; p.running {
		time.AfterFunc(inodeCheckInterval, p.check)
	}
}
