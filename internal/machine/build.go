package machine

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
)

// build makes a machine, on the subnet of address if that is valid. If it
// fails, it leaves nothing.
func (r *resources) build(t template, address netip.Addr) (*Machine, error) {
	if err := r.disks.Admit(); err != nil {
		return nil, err
	}
	kind, err := r.disks.Kind()
	if err != nil {
		return nil, err
	}
	subnet, ids, err := r.pools.take(address)
	if err != nil {
		return nil, err
	}
	id := depot.NewID()
	m := r.newMachine(depot.Allocation{
		Format: depot.Format, ID: id, Boot: r.boot, Subnet: subnet, IDs: ids,
		Cgroup: r.cgroups.Group(id), Disk: kind, Rootfs: t.rootfs, Image: t.image.Digest,
	})
	built := false
	defer func() { // Deferred, so that it also runs after a panic.
		if !built {
			<-m.Discard()
		}
	}()
	if err := m.createStorage(); err != nil {
		return nil, err
	}
	if err := m.boot(t.resolvConf); err != nil {
		return nil, err
	}
	m.disk.Commit() // Nothing watches the disk of a warm machine.
	built = true
	return m, nil
}

// createStorage records the allocation, and then makes the disk.
func (m *Machine) createStorage() error {
	if err := m.retainImage(); err != nil {
		return err
	}
	dir, err := m.host.depot.Allocate(m.allocation)
	if err != nil {
		return err
	}
	m.setDir(dir)
	return m.disk.Create()
}

// boot starts init in new namespaces and connects them to the network.
func (m *Machine) boot(resolvConf []byte) error {
	ctx, cancel := kernelContext()
	defer cancel()
	if err := m.startInit(ctx, resolvConf); err != nil {
		return err
	}
	if err := m.supervise(); err != nil {
		return err
	}
	// The network is made while init starts up.
	netns, err := m.sandbox.NetNS()
	if err != nil {
		return err
	}
	defer func() { _ = netns.Close() }()
	if err := m.link.Create(netns, m.host.config.Network.MTU); err != nil {
		return err
	}
	if err := m.jobs.Ready(ctx); err != nil {
		return fmt.Errorf("start warden-init: %w", err)
	}
	// Only now has init made its threads, which a low limit would refuse.
	return m.allocation.Cgroup.SetPids(m.host.config.Server.PidsLimit)
}

func (m *Machine) startInit(ctx context.Context, resolvConf []byte) error {
	control, err := supervisor.Listen(m.dir)
	if err != nil {
		return err
	}
	// Once init holds the only copy, a refused connection means that it is dead.
	defer func() { _ = control.Close() }()
	spec := m.spec()
	spec.ResolvConf, spec.Control = resolvConf, control
	m.sandbox, err = m.host.launcher.Start(ctx, spec)
	return err
}

func (m *Machine) spec() sandbox.Spec {
	a := m.allocation
	return sandbox.Spec{ID: a.ID, Dir: m.dir, Rootfs: a.Rootfs, IDs: a.IDs, CgroupPath: a.Cgroup.Path, Address: m.link.ContainerIP()}
}
