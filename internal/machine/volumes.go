package machine

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/rootfs"
	"github.com/warden/warden/internal/storage/volume"
)

// maxUIDClashes is how many machines Acquire passes over for [Machine.hidesVolumeOwner].
const maxUIDClashes = 8

// Volumes returns the store of named volumes. Add to it with [Host.CreateVolume].
func (h *Host) Volumes() *volume.Store { return h.resources.volumes }

// CreateVolume is [volume.Store.Create], with the feature recorded first.
func (h *Host) CreateVolume(ctx context.Context, spec volume.Spec) (volume.Info, error) {
	if err := volume.CheckName(spec.Name); err != nil {
		return volume.Info{}, err
	}
	if err := h.resources.useFeature(feature.Volumes); err != nil {
		return volume.Info{}, err
	}
	return h.resources.volumes.Create(ctx, spec)
}

// volumesOf adds an anonymous volume for each of the image's that no mount covers.
func (m *Machine) volumesOf(spec Spec, binds []sandbox.Mount) []depot.VolumeMount {
	volumes := slices.Clone(spec.Volumes)
	if !spec.ImageDefaults || !m.host.config.Server.Features.Has(feature.Volumes) {
		return volumes
	}
	for _, declared := range m.Image().Volumes {
		target := path.Join("/", declared)
		if !slices.ContainsFunc(volumes, func(v depot.VolumeMount) bool { return string(v.Target) == target }) &&
			!slices.ContainsFunc(binds, func(b sandbox.Mount) bool { return path.Join("/", b.Target) == target }) {
			volumes = append(volumes, depot.VolumeMount{Target: depot.Text(target)})
		}
	}
	return volumes
}

// hidesVolumeOwner reports whether the machine's vcap has the number of another
// of the rootfs's users. A volume would store that user's files as vcap's, and the
// next container, whose vcap has another number, would not give them back.
func (m *Machine) hidesVolumeOwner(spec Spec) bool {
	if len(m.volumesOf(spec, nil)) == 0 {
		return false
	}
	root, err := m.run.Load().sandbox.Root()
	if err != nil {
		return false // Mount reports it, as it does the errors below.
	}
	defer func() { _ = root.Close() }()
	accounts, _ := rootfs.ReadAccounts(root)
	uid := m.allocation.IDs.UID
	return accounts.SharesID(uid) || rootfs.NamesID(m.userOf(spec), uid) || rootfs.NamesID(m.Image().User, uid)
}

// useVolumes makes and fills the volumes of a new container.
func (m *Machine) useVolumes(ctx context.Context, handle string, volumes []depot.VolumeMount, root *os.File, owner idmap.User) ([]sandbox.Mount, error) {
	if len(volumes) == 0 {
		return nil, nil
	}
	if err := depot.CheckVolumeMounts(volumes); err != nil { // The image's have not been checked.
		return nil, err
	}
	if err := m.host.useFeature(feature.Volumes); err != nil {
		return nil, err
	}
	m.noteVolumes(volumes)
	mounts := make([]sandbox.Mount, len(volumes))
	return mounts, m.host.disks.WhileRoom(ctx, func(ctx context.Context) (err error) {
		for i, v := range volumes {
			seed := volume.Seed{Root: root, Path: string(v.Target), IDs: m.allocation.IDs, Owner: owner, Durable: m.allocation.Keep}
			dir := m.anonymousDir(i)
			if v.Name == "" {
				err = fillAnonymous(ctx, dir, seed)
			} else {
				dir, err = m.host.volumes.Use(ctx, volume.Spec{Name: v.Name}, volume.User{ID: m.allocation.ID, Handle: handle}, seed)
			}
			if err != nil {
				return err
			}
			mounts[i] = volumeMount(v, dir)
		}
		return nil
	})
}

// anonymousDir is on the machine's disk, so an anonymous volume shares the
// container's disk limit, its durability and its teardown.
func (m *Machine) anonymousDir(index int) string {
	return filepath.Join(m.dir, "tmp", "volumes", strconv.Itoa(index))
}

func fillAnonymous(ctx context.Context, dir string, seed volume.Seed) error {
	parent := filepath.Dir(dir)
	err := os.MkdirAll(parent, 0o700) // As in the store, files there may be root's and setuid.
	if err == nil && seed.Durable {
		err = atomicfile.SyncPath(filepath.Dir(parent))
	}
	if err == nil {
		err = seed.Fill(ctx, dir)
	}
	if err != nil {
		return fault.ClassOf(err).Kind.Of(fault.Volume).Errorf("fill the volume at %s: %w", seed.Path, err)
	}
	return nil
}

func (m *Machine) reuseVolumes(s *depot.Snapshot) (mounts []sandbox.Mount, err error) {
	ctx, cancel := kernelContext()
	defer cancel()
	for i, v := range s.Volumes {
		dir := m.anonymousDir(i)
		if v.Name != "" {
			if dir, err = m.host.volumes.Reuse(ctx, v.Name, volume.User{ID: m.allocation.ID, Handle: string(s.Handle)}); err != nil {
				return nil, err
			}
		}
		mounts = append(mounts, volumeMount(v, dir))
	}
	return mounts, nil
}

func volumeMount(v depot.VolumeMount, dir string) sandbox.Mount {
	name := "an anonymous volume"
	if v.Name != "" {
		name = "volume " + v.Name
	}
	return sandbox.Mount{Source: dir, Target: string(v.Target), ReadOnly: v.ReadOnly, Owners: sandbox.VolumeOwners, Name: name}
}

// noteVolumes has the volumes released when the machine is discarded.
func (m *Machine) noteVolumes(volumes []depot.VolumeMount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.volumes = slices.DeleteFunc(slices.Clone(volumes), func(v depot.VolumeMount) bool { return v.Name == "" })
}

func (m *Machine) namedVolumes() []depot.VolumeMount {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.volumes
}

// retainVolumes keeps a recovered container's volumes from being removed.
func (m *Machine) retainVolumes(s *depot.Snapshot) {
	m.noteVolumes(s.Volumes)
	for _, v := range m.namedVolumes() {
		m.warn("find the container's volume", m.host.volumes.Retain(v.Name, volume.User{ID: m.allocation.ID, Handle: string(s.Handle)}))
	}
}

// ConfirmVolumes says that the container has come to exist, so the volumes that
// [Machine.Mount] made for it outlive it.
func (m *Machine) ConfirmVolumes() error {
	for _, v := range m.namedVolumes() {
		if err := m.host.volumes.Confirm(v.Name); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) releaseVolumes() {
	volumes := m.namedVolumes()
	if len(volumes) == 0 {
		return
	}
	// The main process of a Launch that failed may still be writing.
	ctx, cancel := kernelContext()
	defer cancel()
	m.warn("end the container's processes", m.cgroup().Kill(ctx, 0))
	for _, v := range volumes {
		m.warn("remove the volume of a failed Create", m.host.volumes.Release(v.Name, m.allocation.ID))
	}
}
