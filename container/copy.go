package container

import (
	"fmt"
	"os"

	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/transfer"
	"github.com/warden/warden/proto"
)

// BeforeCopyIn refuses a container that is not active.
func (h hooks) BeforeCopyIn(*proto.CopyInRequest, *proto.CopyInResponse) error {
	return h.require(depot.Active)
}

// DoCopyIn copies from the host, as vcap.
func (h hooks) DoCopyIn(req *proto.CopyInRequest, _ *proto.CopyInResponse) error {
	return h.inView(false, func(view transfer.View) error {
		return transfer.CopyIn(h.lifetime, view, req.GetSrcPath(), req.GetDstPath())
	})
}

// DoCopyOut copies to the host what vcap can read.
func (h hooks) DoCopyOut(req *proto.CopyOutRequest, _ *proto.CopyOutResponse) error {
	return h.inView(false, func(view transfer.View) error {
		return transfer.CopyOut(h.lifetime, view, req.GetSrcPath(), req.GetDstPath(), req.GetOwner())
	})
}

// inView runs f with the container's own view of its files. The teardown waits
// for f, which must end with c.lifetime.
func (c *instance) inView(privileged bool, f func(transfer.View) error) error {
	c.copying.RLock()
	defer c.copying.RUnlock()
	if c.destroyed.Load() {
		return errDestroyed
	}
	root, err := c.openRoot()
	if err != nil {
		return fmt.Errorf("open the container's root: %w", err)
	}
	defer func() { _ = root.Close() }()
	return f(transfer.View{Root: root, IDs: c.IDs, Privileged: privileged, IsTenant: c.host.config.User.Holds})
}

func (c *instance) openRoot() (*os.File, error) {
	if c.initPid() == 0 {
		return c.host.launcher.OpenRoot(c.spec())
	}
	return c.sandbox.Root()
}
