package container

import (
	"context"
	"slices"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundStart lets a Stop that is under way finish, and then keeps further
// Stops, changes and jobs out.
func (h hooks) AroundStart(_ *proto.StartRequest, _ *proto.StartResponse, next func() error) error {
	c := h.c
	if c.state() == active {
		return nil
	}
	if err := c.lockEnding(h.peer.UntilDrain()); err != nil {
		return err
	}
	defer c.ending.Unlock()
	return c.exclusively(func() error {
		c.starting.Lock()
		defer c.starting.Unlock()
		return next()
	})
}

// lockEnding polls, because a writer that waits for a slow Stop would hold up
// the Stop with kill or the Destroy that is meant to cut it short.
func (c *instance) lockEnding(ctx context.Context) error {
	for pause := time.Millisecond; !c.ending.TryLock(); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// DoStart makes a stopped container active. Starting an active one is fine.
func (h hooks) DoStart(_ *proto.StartRequest, res *proto.StartResponse) error {
	c := h.c
	if err := c.require(stopped, active); err != nil || c.state() == active {
		return err
	}
	if main := c.snapshot().Main; main != nil && main.Remove {
		return fault.WrongState.Of(fault.Container).New("the container is about to be removed, as its Launch asked", "launch it again")
	}
	// A Stop may have failed, or been overtaken before it ended anything.
	if _, err := c.machine.EndProcesses(termGrace); err != nil {
		return err
	}
	if s := c.snapshot(); c.needsBoot() {
		if s.Mounts == nil {
			res.Warning = new("the container's bind mounts were never recorded: if it had any, they are gone")
		}
		if err := c.boot(); err != nil {
			return err
		}
	}
	defer c.followMain() // Its events come after "start".
	if err := c.activate(reactivate); err != nil {
		return err
	}
	c.publish("start")
	return nil
}

// needsBoot reports whether a stopped container needs more than a change of state.
func (c *instance) needsBoot() bool {
	s := c.snapshot()
	// What filled the memory may lie in /dev/shm, which only a boot empties.
	outOfMemory := slices.Contains(s.Events, eventOutOfMemory) && s.Mounts != nil
	return s.NeedsBoot || outOfMemory || !c.machine.InitAlive() || c.machine.DiskFailed()
}

// boot replaces the container's init, namespaces and cgroup. The snapshot says
// that it needs a boot until activate, so no server takes up a half-built machine.
func (c *instance) boot() error {
	mark := func(s *depot.Snapshot) error {
		if !state(s.State).stored() {
			return errDestroyed
		}
		s.NeedsBoot, s.Allocation = true, c.machine.Allocation()
		return nil
	}
	if err := c.record.commit(mark); err != nil {
		return err
	}
	if err := c.machine.Reset(); err != nil {
		return err
	}
	if err := c.record.commit(mark); err != nil {
		return err
	}
	s := c.snapshot()
	if err := c.machine.Boot(s); err != nil || s.Main == nil {
		return err
	}
	return c.machine.MakeWorkingDir(string(s.Main.Dir))
}

// activate starts the main process, if there is one, and records that the machine
// is ready for jobs, along with another edit.
func (c *instance) activate(also edit) error {
	baseline, err := c.machine.TakeBaseline()
	if err != nil {
		return err
	}
	if err := c.machine.ResumeNames(c.snapshot().Settings); err != nil {
		return err
	}
	recordMain, err := c.startMain(false)
	if err == nil {
		err = c.record.commit(func(s *depot.Snapshot) error {
			s.NeedsBoot, s.Baseline, s.OOMKills = false, baseline, 0
			return together(also, recordMain)(s)
		})
	}
	if err != nil {
		_, killErr := c.machine.EndProcesses(0)
		c.warn("end the main process", killErr)
		return err
	}
	if alive := c.observe(); !alive {
		c.initExited()
	}
	c.reviewServing()
	return c.requireUnstopped()
}

// revive brings a container that needs a boot back to the state in its record.
// If that fails the container is stopped, with the reason as its event.
func (c *instance) revive() {
	c.starting.Lock()
	defer c.starting.Unlock()
	err := c.boot()
	if err == nil && c.state() == paused {
		err = c.machine.Freeze()
	}
	if err == nil {
		err = c.activate(moveTo(c.state()))
	}
	if err != nil {
		c.stopFor(eventBootFailed + err.Error())
		return
	}
	c.host.log.Info("started a kept container again", "handle", c.handle())
}
