package container

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/storage/depot"
)

const patrolInterval = 2 * time.Second

// An inodePatrol enforces the inode limits that the kernel cannot, by stopping
// containers that are past them. Its one timer runs only while there are some.
type inodePatrol struct {
	mu      sync.Mutex // guards the fields below
	watched map[*instance]struct{}
	running bool
}

func (p *inodePatrol) watch(c *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watched == nil {
		p.watched = map[*instance]struct{}{}
	}
	p.watched[c] = struct{}{}
	if !p.running {
		p.running = true
		time.AfterFunc(patrolInterval, p.round)
	}
}

func (p *inodePatrol) forget(c *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.watched, c)
}

func (p *inodePatrol) round() {
	p.mu.Lock()
	watched := slices.Collect(maps.Keys(p.watched))
	p.mu.Unlock()
	for _, c := range watched {
		limit := c.snapshot().Limits.Disk.InodesHard
		if c.destroyed.Load() || c.snapshot().State == depot.Stopped {
			p.forget(c)
		} else if _, used, err := c.volume.Usage(); err == nil && limit != 0 && used > limit && c.tenant.Load() != nil {
			c.stopFor(eventInodeLimit)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running = len(p.watched) > 0; p.running {
		time.AfterFunc(patrolInterval, p.round)
	}
}
