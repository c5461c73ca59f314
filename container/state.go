package container

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

// errDestroyed answers a request that raced with Destroy as if it had come later.
var errDestroyed = errors.New("unknown handle")

// snapshot returns the container's record, which the caller must not change.
func (c *instance) snapshot() *depot.Snapshot { return c.current.Load() }

// require fails unless the container is in one of the given states.
func (c *instance) require(states ...depot.State) error {
	if c.destroyed.Load() {
		return errDestroyed
	}
	state := c.snapshot().State
	if slices.Contains(states, state) {
		return nil
	}
	names := make([]string, len(states))
	for i, s := range states {
		names[i] = "'" + string(s) + "'"
	}
	advice := "resume the container first"
	if state == depot.Stopped {
		advice = "a stopped container never runs again: copy out what you need and create another"
		if events := c.snapshot().Events; len(events) > 0 {
			advice = fmt.Sprintf("its events: %s; %s", strings.Join(events, ", "), advice)
		}
	}
	return fault.New(fmt.Sprintf("Container state must be one of %s, current state is '%s'", strings.Join(names, ", "), state), advice)
}

// record edits the snapshot for a request. If it cannot be saved, nothing changes.
func (c *instance) record(edit func(*depot.Snapshot)) error {
	c.saving.Lock()
	defer c.saving.Unlock()
	next := *c.snapshot()
	edit(&next)
	if c.disowned {
		return errDestroyed
	}
	// A container is saved for the first time when Create is done with it.
	if next.State != "" {
		if err := c.host.depot.Save(c.dir, &next); err != nil {
			return err
		}
	}
	c.current.Store(&next)
	return nil
}

// note edits the snapshot for something that has happened, which clients are
// told even if it cannot be saved. edit reports whether it changed anything.
func (c *instance) note(edit func(*depot.Snapshot) bool) bool {
	c.saving.Lock()
	defer c.saving.Unlock()
	next := *c.snapshot()
	if !edit(&next) {
		return false
	}
	c.current.Store(&next)
	c.unsaved = true
	c.warn("save the snapshot", c.saveNotesLocked())
	return true
}

// saveNotes tries again to save what note could not.
func (c *instance) saveNotes() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	return c.saveNotesLocked()
}

func (c *instance) saveNotesLocked() error {
	if s := c.snapshot(); c.unsaved && s.State != "" && !c.disowned {
		if err := c.host.depot.Save(c.dir, s); err != nil {
			return err
		}
	}
	c.unsaved = false
	return nil
}

// addEvent adds an event to a snapshot's copy and reports whether it is new.
func addEvent(s *depot.Snapshot, event string) bool {
	if slices.Contains(s.Events, event) {
		return false
	}
	s.Events = append(slices.Clip(s.Events), event)
	return true
}

// change records new settings and then applies them to the kernel, in that
// order, so that recovery completes a change that a crash cut short. apply must
// leave the kernel as it was if it fails. The caller holds c.changing.
func (c *instance) change(edit func(*depot.Settings), apply func() error) error {
	before := c.snapshot().Settings
	if err := c.record(func(s *depot.Snapshot) { edit(&s.Settings) }); err != nil {
		return err
	}
	err := apply()
	if err != nil {
		c.note(func(s *depot.Snapshot) bool {
			s.Settings = before
			return true
		})
	}
	return err
}

// exclusively runs next while no other request changes the container.
func (c *instance) exclusively(next func() error) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.destroyed.Load() {
		return errDestroyed
	}
	return next()
}

// atMost enforces a per-container limit on how many of something there can be.
func atMost(limit, wanted int, things string) error {
	if wanted > limit {
		return fmt.Errorf("too many %s: a container can have %d", things, limit)
	}
	return nil
}

// requireUnstopped is require(depot.Active) for requests that need no process
// to run, and so also work on a paused container.
func (c *instance) requireUnstopped() error {
	if c.snapshot().State == depot.Paused {
		return nil
	}
	return c.require(depot.Active)
}
