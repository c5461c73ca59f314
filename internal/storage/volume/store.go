// Package volume keeps directories that outlive the containers that mount them.
//
//	NAME/volume.json  written last and deleted first
//	NAME/provisional  there until the Create that made the volume has succeeded
//	NAME/tmp/         the volume's disk
//	NAME/tmp/data/    what containers see; the first one to mount it makes it
//
// Files are stored with the ids that they have inside containers, so some are
// root's and setuid. Only root can enter the store's directory.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/disk"
)

// A Store holds the named volumes of one depot. It is safe for concurrent use.
type Store struct {
	dir    string
	disks  *disk.Manager
	quotas *quota.Ledger
	log    *slog.Logger

	mu      sync.Mutex // guards volumes, and the fields of each that say so
	volumes map[string]*volume
}

// NewStore returns a Store that is empty until [Store.Recover].
func NewStore(dir string, disks *disk.Manager, quotas *quota.Ledger, log *slog.Logger) *Store {
	return &Store{dir: dir, disks: disks, quotas: quotas, log: log, volumes: map[string]*volume{}}
}

// Recover takes up the volumes in the directory, and clears away those that a
// crash left half made or half removed. One volume's trouble stops no other.
func (s *Store) Recover() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the volumes: %w", err)
	}
	for _, entry := range entries {
		if !entry.IsDir() || CheckName(entry.Name()) != nil {
			continue
		}
		v := s.lock(entry.Name())
		r, err := readRecord(v.dir)
		v.open(r)
		v.loadProvisional()
		v.charge = s.quotas.Open(owner.Of(v.name))
		v.charge.Set(promised(r.Spec))
		if errors.Is(err, fs.ErrNotExist) {
			err = v.erase(context.Background())
		} else if v.publish(); err != nil {
			v.damage = err
		} else {
			err = v.mountDisk()
		}
		if err != nil {
			s.log.Error("failed to recover a volume", "volume", entry.Name(), "error", fault.Line(err))
		}
		v.unlock()
	}
	return nil
}

// lock returns the volume of that name, which need not exist, with its busy lock held.
func (s *Store) lock(name string) *volume {
	for {
		s.mu.Lock()
		v := s.volumes[name]
		if v == nil {
			v = &volume{store: s, name: name, dir: filepath.Join(s.dir, name), users: map[string]string{}}
			s.volumes[name] = v
		}
		s.mu.Unlock()
		if v.busy.Lock(); !v.dropped {
			return v
		}
		v.busy.Unlock()
	}
}

// Info describes a volume.
type Info struct {
	Spec
	CreatedAt time.Time
	// Used is in bytes. It is counted only for a volume that has a size.
	Used uint64
	// Handles are those of the containers that mount the volume, sorted.
	Handles []string
}

// Create makes a volume. If it exists, that is fine unless spec asks for another size.
func (s *Store) Create(ctx context.Context, spec Spec) (Info, error) {
	if err := CheckName(spec.Name); err != nil {
		return Info{}, err
	}
	v := s.lock(spec.Name)
	defer v.unlock()
	if !v.exists {
		if err := v.create(ctx, spec, false); err != nil {
			return Info{}, err
		}
	} else if spec.Size != 0 && spec.Size != v.Size {
		return Info{}, fault.AlreadyExists.Of(fault.Volume).New(fmt.Sprintf("volume %s exists with another size", v.name), "remove it first, or choose another name")
	}
	if err := v.confirm(); err != nil {
		return Info{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return v.info(), nil
}

// List returns the volumes in order of name.
func (s *Store) List() []Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []Info
	for v := range maps.Values(s.volumes) {
		if v.exists {
			list = append(list, v.info())
		}
	}
	slices.SortFunc(list, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// Remove deletes a volume that no container mounts, with all its files.
func (s *Store) Remove(ctx context.Context, name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	v := s.lock(name)
	defer v.unlock()
	if !v.exists {
		return fault.NotFound.Of(fault.Volume).Errorf("no such volume: %s", name)
	}
	if handles := v.otherUsers(""); len(handles) > 0 {
		return fault.WrongState.Of(fault.Volume).New(fmt.Sprintf("volume %s is in use by %.500q", name, handles),
			"destroy those containers first: a stopped one counts too")
	}
	return v.remove(ctx)
}
