package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/reserve"
)

// Containers' disks have their uids as project ids. Volumes draw theirs from far above.
const firstProject, projects = 1 << 31, 1 << 30

// A volume is a name in the store, with what exists under it.
type volume struct {
	store     *Store
	name, dir string

	// busy is held while the volume is made, filled or removed. It comes before
	// store.mu, and guards the fields down to the next comment.
	busy sync.Mutex
	record
	disk    *disk.Disk
	mounted bool
	damage  error
	charge  *quota.Charge
	dropped bool

	// exists changes under both locks. While it is set, record and disk stay as they are.
	exists bool
	// provisional means that a Create made the volume, and none has succeeded with
	// it. It changes under both locks.
	provisional bool
	// users holds the handles of containers by their ids. store.mu guards it.
	users map[string]string
}

// unlock ends what [Store.lock] began.
func (v *volume) unlock() {
	if !v.exists {
		v.store.mu.Lock()
		delete(v.store.volumes, v.name)
		v.store.mu.Unlock()
		v.dropped = true
		v.charge.Release()
	}
	v.busy.Unlock()
}

func (v *volume) open(r record) {
	v.record, v.disk = r, v.store.disks.DurableDisk(v.dir, r.Disk, r.Project)
}

func (v *volume) publish() { v.setExists(true) }

func (v *volume) setExists(exists bool) {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	v.exists = exists
}

// create leaves nothing if it fails.
func (v *volume) create(ctx context.Context, spec Spec, provisional bool) (err error) {
	defer func() {
		if err != nil {
			err = fault.ClassOf(err).Kind.Of(fault.Volume).Errorf("make volume %s: %w", v.name, reserve.Classify(err))
		}
	}()
	// An owner's volume always has a size, because one without would use up any quota.
	if v.charge = v.store.quotas.Open(owner.Of(v.name)); v.charge != nil {
		spec.Size = cmp.Or(spec.Size, v.store.quotas.Defaults[quota.Disk])
	}
	if err := v.charge.Raise(promised(spec)); err != nil {
		return err
	}
	r := record{Spec: spec, CreatedAt: time.Now().UTC(), Disk: disk.None}
	if spec.Size != 0 {
		if r.Disk, err = v.store.disks.Kind(); err != nil {
			return err
		} else if r.Disk == disk.None {
			return fault.Unsupported.New("it cannot have a size, because disk quotas are disabled", "give no size, or set server.quota.disk_quota_enabled to true")
		}
		r.Project = v.store.freeProject()
	}
	if err := v.store.disks.Admit(); err != nil {
		return err
	}
	v.open(r)
	// An earlier removal may have failed halfway.
	if err := v.erase(ctx); err != nil {
		return err
	}
	v.setProvisional(provisional)
	if err := v.build(); err != nil {
		return errors.Join(err, v.erase(context.WithoutCancel(ctx)))
	}
	v.publish()
	return nil
}

func promised(spec Spec) quota.Amounts { return quota.Amounts{quota.Volumes: 1, quota.Disk: spec.Size} }

func (v *volume) build() error {
	if err := os.MkdirAll(v.dir, 0o700); err != nil {
		return err
	}
	if v.provisional {
		if err := os.WriteFile(v.provisionalPath(), nil, 0o600); err != nil {
			return err
		}
	}
	if err := v.disk.Create(); err != nil {
		return err
	}
	if err := v.disk.Check(v.limits()); err != nil {
		return fault.Invalid.New(fmt.Sprintf("%d bytes is more than a disk can hold on this server", v.Size), "ask for less, or raise server.quota.image_size")
	}
	if err := v.mountDisk(); err != nil {
		return err
	}
	if v.Size != 0 {
		if err := v.disk.Sync(); err != nil {
			return err
		}
	}
	return errors.Join(v.write(v.dir), atomicfile.SyncPath(v.store.dir), atomicfile.SyncPath(filepath.Dir(v.store.dir)))
}

func (s *Store) freeProject() uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		project := firstProject + rand.Uint32N(projects)
		if !slices.ContainsFunc(slices.Collect(maps.Values(s.volumes)), func(v *volume) bool { return v.exists && v.Project == project }) {
			return project
		}
	}
}

func (v *volume) limits() disk.Limits { return disk.Limits{BytesHard: v.Size} }

func (v *volume) mountDisk() error {
	if err := v.disk.Recover(); err != nil {
		return err
	}
	if err := v.disk.Limit(v.limits()); err != nil {
		return err
	}
	v.disk.Watch(func(err error) { v.store.log.Error("a volume's disk is unhealthy", "volume", v.name, "error", err) })
	v.mounted = true
	return nil
}

func (v *volume) remove(ctx context.Context) error {
	err := os.Remove(filepath.Join(v.dir, recordFile))
	if err == nil {
		v.setExists(false)
		// Otherwise a power cut could bring the volume back with some of its files.
		if err = atomicfile.SyncPath(v.dir); err == nil {
			err = v.erase(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("remove volume %s: %w", v.name, err)
	}
	return nil
}

// erase deletes as much of the volume's directory as there is.
func (v *volume) erase(ctx context.Context) error {
	if err := v.disk.Remove(ctx); err != nil {
		return err
	}
	return os.RemoveAll(v.dir)
}

// otherUsers returns the handles of the volume's containers, but for the one with that id.
func (v *volume) otherUsers(id string) []string {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	others := maps.Clone(v.users)
	delete(others, id)
	return slices.Sorted(maps.Values(others))
}

// info needs store.mu held.
func (v *volume) info() Info {
	used, _, _ := v.disk.Usage() // Whoever mounts the volume is told what is wrong with its disk.
	return Info{Spec: v.Spec, CreatedAt: v.CreatedAt, Used: used, Handles: slices.Sorted(maps.Values(v.users))}
}
