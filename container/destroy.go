package container

import (
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundDestroy makes sure of descriptors to work with, and of room for the teardown.
func (h hooks) AroundDestroy(_ *proto.DestroyRequest, _ *proto.DestroyResponse, next func() error) error {
	defer h.c.host.provider.BeginDestroy()()
	return next()
}

// DoDestroy returns once nothing of the container runs or can be reached, and
// leaves the teardown to the background. If it fails, it can be sent again.
func (h hooks) DoDestroy(*proto.DestroyRequest, *proto.DestroyResponse) error {
	c := h.c
	// This deletes the snapshot. From here on, a crash completes the Destroy.
	if err := c.record.commit(moveTo(destroying)); err != nil {
		return err
	}
	if _, err := c.endProcesses(termGrace); err != nil {
		return err
	}
	c.checkMemory()
	if info, err := c.gatherInfo(); err == nil {
		c.finalInfo.CompareAndSwap(nil, info)
	}
	if err := c.machine.Halt(); err != nil {
		return err
	}
	// Of two Destroys at once, only one may discard the machine.
	if err := c.record.commit(func(s *depot.Snapshot) error {
		if state(s.State) == destroyed {
			return errDestroyed
		}
		return moveTo(destroyed)(s)
	}); err != nil {
		return err
	}
	c.endLifetime()
	c.charge.Release()
	c.revokeRules()
	c.machine.Discard()
	return nil
}
