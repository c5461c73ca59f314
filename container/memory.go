package container

import (
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/storage/depot"
)

// victimDelay is how long after a kill for lack of memory a job's end may be its result.
const victimDelay = 3 * time.Second

// oomKills are the kernel's latest kills that no job's end has been put down to.
type oomKills struct {
	mu        sync.Mutex // guards the fields below, and is held while kills are recorded
	unclaimed uint64
	noticed   time.Time
}

// checkMemory reports the processes that the kernel has killed since the last
// look, and stops the container unless it was created to outlive that.
func (c *instance) checkMemory() {
	kills, err := c.machine.OOMKills()
	if err != nil || kills == 0 {
		return
	}
	c.oom.mu.Lock()
	defer c.oom.mu.Unlock()
	old := c.snapshot()
	if kills <= old.OOMKills {
		return
	}
	if !old.SurvivesOOM && c.stopFor(eventOutOfMemory) {
		c.publish("out-of-memory")
	}
	c.note(func(s *depot.Snapshot) error {
		s.OOMKills = kills
		_ = addEvent(eventOutOfMemory)(s) // Info has it once.
		return nil
	})
	if old.SurvivesOOM {
		c.oom.unclaimed, c.oom.noticed = c.oom.recent()+kills-old.OOMKills, time.Now()
		for range kills - old.OOMKills {
			c.publish("out-of-memory")
		}
	}
}

// killedForMemory reports whether a job that has just been killed was so for lack
// of memory. The kernel does not say whom it killed.
func (c *instance) killedForMemory() bool {
	c.checkMemory()
	if s := c.snapshot(); !s.SurvivesOOM {
		return slices.Contains(s.Events, eventOutOfMemory)
	}
	c.oom.mu.Lock()
	defer c.oom.mu.Unlock()
	if c.oom.recent() == 0 {
		return false
	}
	c.oom.unclaimed--
	return true
}

func (k *oomKills) recent() uint64 {
	if time.Since(k.noticed) > victimDelay {
		return 0
	}
	return k.unclaimed
}
