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
	return h.c.withFiles(func(files transfer.Container) error {
		return files.CopyIn(h.c.lifetime, req.GetSrcPath(), req.GetDstPath())
	})
}

// DoCopyOut copies to the host what vcap can read.
func (h hooks) DoCopyOut(req *proto.CopyOutRequest, _ *proto.CopyOutResponse) error {
	return h.c.withFiles(func(files transfer.Container) error {
		return files.CopyOut(h.c.lifetime, req.GetSrcPath(), req.GetDstPath(), req.GetOwner())
	})
}

// withFiles runs a copy on the container's files. The teardown waits for it,
// so it must end with c.lifetime.
func (c *instance) withFiles(run func(transfer.Container) error) error {
	root, done, err := c.machine.OpenRoot()
	if err == nil {
		defer done()
		a := c.machine.Allocation()
		err = run(transfer.Container{Root: root, IDs: a.IDs, Cgroup: a.Cgroup, Users: c.host.config.User, NoSetID: c.snapshot().WritesAsHostUser()})
	} else {
		err = fmt.Errorf("open the container's root: %w", err)
	}
	// A Destroy breaks a copy in many ways before it ends the lifetime.
	if err != nil && c.state() == destroying {
		return errDestroyed
	}
	return err
}
