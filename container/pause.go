package container

import (
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// DoPause freezes every process. Pausing twice is fine.
func (h hooks) DoPause(*proto.PauseRequest, *proto.PauseResponse) error {
	return h.shift(depot.Paused, depot.Active, func() error {
		ctx, cancel := kernelContext()
		defer cancel()
		return h.Cgroup.Freeze(ctx)
	})
}

// DoResume thaws the container. Resuming an active one is fine.
func (h hooks) DoResume(*proto.ResumeRequest, *proto.ResumeResponse) error {
	return h.shift(depot.Active, depot.Paused, h.Cgroup.Thaw)
}

// shift records a move between active and paused, and then makes it. A Stop
// that comes meanwhile keeps its state, and thaws the container afterwards.
func (c *instance) shift(to, from depot.State, apply func() error) error {
	c.starting.Lock()
	defer c.starting.Unlock()
	if err := c.require(depot.Active, depot.Paused); err != nil || c.snapshot().State == to {
		return err
	}
	move := func(s *depot.Snapshot, from, to depot.State) bool {
		if s.State != from {
			return false
		}
		s.State = to
		return true
	}
	if err := c.record(func(s *depot.Snapshot) { move(s, from, to) }); err != nil {
		return err
	}
	err := apply()
	if err != nil {
		c.note(func(s *depot.Snapshot) bool { return move(s, to, from) })
	}
	return err
}
