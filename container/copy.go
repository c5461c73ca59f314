package container

import (
	"fmt"

	"github.com/warden/warden/internal/storage/transfer"
	"github.com/warden/warden/proto"
)

// BeforeCopyIn refuses a container that is not active.
func (h hooks) BeforeCopyIn(*proto.CopyInRequest, *proto.CopyInResponse) error {
	return h.c.require(active)
}

// DoCopyIn copies from the host, as vcap.
func (h hooks) DoCopyIn(req *proto.CopyInRequest, _ *proto.CopyInResponse) error {
	return h.c.inView(false, func(view transfer.View) error {
		return transfer.CopyIn(h.c.lifetime, view, req.GetSrcPath(), req.GetDstPath())
	})
}

// DoCopyOut copies to the host what vcap can read.
func (h hooks) DoCopyOut(req *proto.CopyOutRequest, _ *proto.CopyOutResponse) error {
	return h.c.inView(false, func(view transfer.View) error {
		return transfer.CopyOut(h.c.lifetime, view, req.GetSrcPath(), req.GetDstPath(), req.GetOwner())
	})
}

// inView runs f with the container's own view of its files. The teardown waits
// for f, which must end with c.lifetime.
func (c *instance) inView(privileged bool, f func(transfer.View) error) error {
	root, done, err := c.machine.OpenRoot()
	if err != nil {
		return fmt.Errorf("open the container's root: %w", err)
	}
	defer done()
	return f(transfer.View{Root: root, IDs: c.machine.Allocation().IDs, Privileged: privileged, IsTenant: c.host.config.User.Holds})
}
