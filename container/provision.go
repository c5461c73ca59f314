package container

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
)

// provision builds a shell, on the subnet of address if that is valid. If it
// fails, it leaves nothing.
func (h *Host) provision(b blueprint, address netip.Addr) (*shell, error) {
	kind, err := h.disks.Kind()
	if err != nil {
		return nil, err
	}
	subnet, ids, err := h.pools.take(address)
	if err != nil {
		return nil, err
	}
	id := depot.NewID()
	s := h.newShell(depot.Allocation{
		Format: depot.Format, ID: id, Boot: h.boot, Subnet: subnet, IDs: ids,
		Cgroup: h.cgroups.Group(id), Disk: kind, Rootfs: b.rootfs, Image: b.image.Digest,
	})
	ctx, cancel := kernelContext()
	defer cancel()
	built := false
	defer func() { // also after a panic
		if !built {
			<-h.discard(s)
		}
	}()
	if err := h.build(ctx, s, b); err != nil {
		return nil, err
	}
	built = true
	return s, nil
}

func (h *Host) build(ctx context.Context, s *shell, b blueprint) error {
	if err := h.retainImage(s); err != nil {
		return err
	}
	dir, err := h.depot.Allocate(s.Allocation)
	if err != nil {
		return err
	}
	h.place(s, dir)
	if err := s.volume.Create(); err != nil {
		return err
	}
	if err := h.launch(ctx, s, b); err != nil {
		return err
	}
	if err := h.supervise(s); err != nil {
		return err
	}
	// The network is made while init starts up.
	netns, err := s.sandbox.NetNS()
	if err != nil {
		return err
	}
	defer func() { _ = netns.Close() }()
	if err := s.link.Create(netns, h.config.Network.MTU); err != nil {
		return err
	}
	if err := s.jobs.Ready(ctx); err != nil {
		return fmt.Errorf("start warden-init: %w", err)
	}
	// Only now has init made its threads, which a low limit would refuse.
	return s.Cgroup.SetPids(h.config.Server.PidsLimit)
}

func (h *Host) launch(ctx context.Context, s *shell, b blueprint) error {
	control, err := supervisor.Listen(s.dir)
	if err != nil {
		return err
	}
	// Once init holds the only copy, a refused connection means that it is dead.
	defer func() { _ = control.Close() }()
	spec := s.spec()
	spec.ResolvConf, spec.Control = b.resolvConf, control
	s.sandbox, err = h.launcher.Start(ctx, spec)
	return err
}

func (s *shell) spec() sandbox.Spec {
	return sandbox.Spec{ID: s.ID, Dir: s.dir, Rootfs: s.Rootfs, IDs: s.IDs, CgroupPath: s.Cgroup.Path, Address: s.link.ContainerIP()}
}
