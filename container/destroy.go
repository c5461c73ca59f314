package container

import (
	"fmt"

	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/proto"
)

// AroundDestroy makes sure of descriptors to work with, and of the backlog.
func (h hooks) AroundDestroy(_ *proto.DestroyRequest, _ *proto.DestroyResponse, next func() error) error {
	h.host.janitor.throttle()
	defer h.host.descriptors.Borrow()()
	return next()
}

// DoDestroy returns once nothing of the container runs or can be reached, and
// leaves the rest to the janitor. If it fails, it can be sent again.
func (h hooks) DoDestroy(*proto.DestroyRequest, *proto.DestroyResponse) error {
	if err := h.disown(); err != nil {
		return fmt.Errorf("delete the container's snapshot: %w", err)
	}
	h.markStopped()
	if err := h.endProcesses(false); err != nil {
		return err
	}
	h.checkMemory()
	if info, err := h.gatherInfo(); err == nil {
		h.final.CompareAndSwap(nil, info)
	}

	// Init's death is no news from here on.
	h.tenant.Store(nil)
	ctx, cancel := kernelContext()
	defer cancel()
	if err := h.halt(ctx); err != nil {
		return err
	}
	// Jobs that init never reported have ended with it.
	h.warn("collect the jobs' statuses", h.jobs.Settle(ctx))
	if !h.destroyed.CompareAndSwap(false, true) {
		return errDestroyed
	}
	h.abandon()
	return nil
}

// disown deletes the snapshot for good, after which a crash completes the Destroy.
func (c *instance) disown() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if err := depot.Disown(c.dir); err != nil {
		return err
	}
	c.disowned = true
	return nil
}

// abandon hands a disowned container's shell to the janitor.
func (c *instance) abandon() <-chan struct{} {
	c.host.inodes.forget(c)
	c.die()
	// A copy under way holds the disk, and a change may yet add a rule.
	c.vacate = func() []netin.Mapping {
		c.copying.Lock()
		defer c.copying.Unlock()
		c.changing.Lock()
		defer c.changing.Unlock()
		return c.snapshot().Mappings
	}
	return c.host.discard(c.shell)
}
