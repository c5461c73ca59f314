package container

import (
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

// exclusively runs next while no other request changes the container's settings.
func (c *instance) exclusively(next func() error) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.state() == destroyed {
		return errDestroyed
	}
	return next()
}

// change records new settings and then applies them to the kernel. In that order,
// recovery completes a change that a crash cut short. If the kernel refuses, the
// record is put back. The caller holds c.changing.
func (c *instance) change(modify func(*depot.Settings)) error {
	old := c.snapshot().Settings
	next := old
	modify(&next)
	if err := c.machine.Check(old, next); err != nil {
		return err
	}
	if err := c.raiseCharge(old, next); err != nil {
		return err
	}
	defer func() { c.charge.Set(promised(c.snapshot().Settings)) }()
	if err := c.record.commit(setSettings(next)); err != nil {
		return err
	}
	err := c.machine.Apply(old, next)
	if err != nil {
		c.note(setSettings(old))
	}
	return err
}

func setSettings(settings depot.Settings) edit {
	return func(s *depot.Snapshot) error {
		if state(s.State) == destroying || state(s.State) == destroyed {
			return errDestroyed
		}
		s.Settings = settings
		return nil
	}
}

// atMost enforces a per-container limit on how many of something there can be.
func atMost(limit, wanted int, things string) error {
	if wanted > limit {
		return fault.Exhausted.Of(fault.Container).Errorf("too many %s: a container can have %d", things, limit)
	}
	return nil
}
