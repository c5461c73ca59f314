package machine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/warden/warden/internal/atomicfile"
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
		Cgroup: r.cgroups.Group(id), Disk: kind, Rootfs: t.rootfs, Image: t.image.Digest, Keep: t.keep,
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
	first := m.run.Load()
	spec := m.spec(first)
	spec.ResolvConf, spec.SetID = t.resolvConf, t.setID
	if err := m.boot(first, spec); err != nil {
		return nil, err
	}
	if err := m.commitStorage(); err != nil {
		return nil, err
	}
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

// commitStorage sees to it that what the build wrote is not lost later.
func (m *Machine) commitStorage() error {
	if !m.allocation.Keep {
		m.disk.Commit() // Nothing watches the disk of a warm machine.
		return nil
	}
	// The snapshot's write syncs the machine's own directory.
	return errors.Join(m.disk.Sync(), atomicfile.SyncPath(m.host.depot.Path))
}

// boot starts init in new namespaces and connects them to the network.
func (m *Machine) boot(r *run, spec sandbox.Spec) error {
	ctx, cancel := kernelContext()
	defer cancel()
	if err := m.startInit(ctx, r, spec); err != nil {
		return err
	}
	if err := m.supervise(r); err != nil {
		return err
	}
	// The network is made while init starts up.
	netns, err := r.sandbox.NetNS()
	if err != nil {
		return err
	}
	defer func() { _ = netns.Close() }()
	if err := m.link.Create(netns, m.host.config.Network.MTU); err != nil {
		return err
	}
	if err := r.jobs.Ready(ctx); err != nil {
		return fmt.Errorf("start warden-init: %w", err)
	}
	// Only now has init made its threads, which a low limit would refuse.
	return r.cgroup.SetPids(m.host.config.Server.PidsLimit)
}

func (m *Machine) startInit(ctx context.Context, r *run, spec sandbox.Spec) error {
	control, err := supervisor.Listen(m.dir)
	if err != nil {
		return err
	}
	// Once init holds the only copy, a refused connection means that it is dead.
	defer func() { _ = control.Close() }()
	spec.Control = control
	r.sandbox, err = m.host.launcher.Start(ctx, spec)
	return err
}

func (m *Machine) spec(r *run) sandbox.Spec {
	a := m.allocation
	return sandbox.Spec{
		ID: a.ID, Dir: m.dir, Rootfs: a.Rootfs, IDs: a.IDs, CgroupPath: r.cgroup.Path, Address: m.link.ContainerIP(), Durable: a.Keep,
	}
}
