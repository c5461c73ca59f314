package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

// Confirm says that a container which mounts the volume has come to exist. Until
// that has succeeded, the volume may go with its last user.
func (s *Store) Confirm(name string) error {
	v := s.lock(name)
	defer v.unlock()
	return v.confirm()
}

// Settle decides the fate of the volumes whose Creates a crash cut short. Those that
// no container has been retained for are removed.
func (s *Store) Settle() {
	for _, info := range s.List() {
		var err error
		v := s.lock(info.Name)
		if len(info.Handles) > 0 {
			err = v.confirm()
		} else if v.provisional {
			err = v.remove(context.Background())
		}
		if v.unlock(); err != nil {
			s.log.Error("failed to recover a volume", "volume", info.Name, "error", fault.Line(err))
		}
	}
}

func (v *volume) provisionalPath() string { return filepath.Join(v.dir, "provisional") }

func (v *volume) loadProvisional() {
	_, err := os.Lstat(v.provisionalPath())
	v.setProvisional(err == nil)
}

func (v *volume) setProvisional(provisional bool) {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	v.provisional = provisional
}

// confirm syncs, because a mark that a power cut brought back would cost the volume its files.
func (v *volume) confirm() error {
	if !v.provisional {
		return nil
	}
	err := os.Remove(v.provisionalPath())
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = atomicfile.SyncPath(v.dir)
	}
	if err != nil {
		return fmt.Errorf("record volume %s: %w", v.name, err)
	}
	v.setProvisional(false)
	return nil
}
