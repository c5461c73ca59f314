package machine

import (
	"context"
	"fmt"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/rootfs"
)

// A ChangeReader calls read with what a container has written, which stays as it
// is until read returns.
type ChangeReader func(read func(rootfs.Changes) error) error

// ReadChanges is a [ChangeReader]. Unless they are frozen already, it freezes the
// machine's processes meanwhile. The caller must keep Pause and Resume out.
func (m *Machine) ReadChanges(frozen bool, read func(rootfs.Changes) error) error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	if m.DiskFailed() {
		return fault.WrongState.Of(fault.Container).New("the container's disk has failed", "start the container, which repairs it")
	}
	r := m.run.Load()
	readAll := func() error { return read(m.host.launcher.Changes(m.spec(r))) }
	if frozen || !r.initAlive() {
		return readAll()
	}
	ctx, cancel := kernelContext()
	defer cancel()
	return m.host.thawer.WhileFrozen(ctx, r.cgroup, readAll)
}

// Commit stores the machine's rootfs and its changes as an image. It fills in
// c.Rootfs and c.Base.
func (m *Machine) Commit(ctx context.Context, c image.Commit, changes ChangeReader) (stored image.Image, err error) {
	r := m.host
	if !r.config.Server.Features.Has(feature.Images) {
		return stored, feature.Unsupported(feature.Of(feature.Images), "this server lacks it")
	}
	if err := m.use(); err != nil {
		return stored, err
	}
	defer m.users.Done()
	if err := m.retainImage(); err != nil {
		return stored, err
	}
	if err := r.depot.Use(feature.Stored(feature.Of(feature.Images, feature.Commits))); err != nil {
		return stored, err
	}
	c.Rootfs, c.Base = m.allocation.Rootfs, m.Image()
	err = r.disks.WhileRoom(ctx, func(ctx context.Context) error {
		stored, err = r.images.Commit(ctx, c, func(volume string) (size uint64, err error) {
			root, err := r.launcher.OpenUnmapped(c.Rootfs, volume)
			if err != nil {
				return 0, err
			}
			defer func() { _ = root.Close() }()
			err = changes(func(changes rootfs.Changes) error {
				size, err = changes.CopyToLayer(ctx, root)
				return err
			})
			return size, err
		})
		return err
	})
	return stored, err
}

// CopyChanges gives a new machine the files of a container that has the same rootfs.
func (m *Machine) CopyChanges(ctx context.Context, changes ChangeReader) error {
	resolvConf, err := m.host.resolvConf()
	if err != nil {
		return err
	}
	root, done, err := m.OpenRoot()
	if err != nil {
		return fmt.Errorf("open the clone's root: %w", err)
	}
	defer done()
	id := rootfs.Identity{Hostname: m.allocation.ID, Address: m.link.ContainerIP(), ResolvConf: resolvConf, IDs: m.allocation.IDs}
	m.disk.Watch(m.reportDisk) // A warm disk has no share of the depot's room yet.
	m.disk.Expect()
	if err := m.host.disks.WhileRoom(ctx, func(ctx context.Context) error {
		return changes(func(changes rootfs.Changes) error { return changes.CopyToContainer(ctx, root, id) })
	}); err != nil {
		return err
	}
	if err := m.commitStorage(); err != nil {
		return err
	}
	return m.disk.Health()
}
