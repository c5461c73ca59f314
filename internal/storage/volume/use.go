package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/disk"
)

// A User is a container that mounts volumes.
type User struct{ ID, Handle string }

// Use counts a new container as a volume's user until [Store.Release], and
// returns the directory to mount. It makes the volume if there is none, and
// fills it from seed if it is empty and the container's alone.
//
// A volume that Use makes goes again with its last user, unless [Store.Confirm] comes first.
func (s *Store) Use(ctx context.Context, spec Spec, user User, seed Seed) (dir string, err error) {
	if err := CheckName(spec.Name); err != nil {
		return "", err
	}
	v := s.lock(spec.Name)
	defer v.unlock()
	if !v.exists {
		if err := v.create(ctx, spec, true); err != nil {
			return "", err
		}
	}
	s.mu.Lock()
	v.users[user.ID] = user.Handle
	s.mu.Unlock()

	if err := v.ready(ctx, user.ID); err != nil {
		return "", err
	}
	// Filling replaces the directory, and other containers would keep the old one.
	if _, err := os.Lstat(v.dataDir()); err == nil && len(v.otherUsers(user.ID)) > 0 {
		return v.dataDir(), nil
	}
	seed.Durable = true
	if err := seed.Fill(ctx, v.dataDir()); err != nil {
		return "", fault.ClassOf(err).Kind.Of(fault.Volume).Errorf("fill volume %s: %w", v.name, err)
	}
	return v.dataDir(), nil
}

// Reuse returns the directory to mount when a user of the volume boots again.
func (s *Store) Reuse(ctx context.Context, name string, user User) (dir string, err error) {
	if err := s.Retain(name, user); err != nil {
		return "", err
	}
	v := s.lock(name)
	defer v.unlock()
	return v.dataDir(), v.ready(ctx, user.ID)
}

// Retain counts a recovered container as a volume's user until [Store.Release].
func (s *Store) Retain(name string, user User) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[name]
	if v == nil || !v.exists {
		return fault.NotFound.Of(fault.Volume).Errorf("no such volume: %s", name)
	}
	v.users[user.ID] = user.Handle
	return nil
}

// Release ends the use of a volume by the container with that id, if it has begun.
func (s *Store) Release(name, id string) error {
	if !s.dropUser(name, id) {
		return nil
	}
	v := s.lock(name)
	defer v.unlock()
	if !s.dropUser(name, id) { // Another Create may have come meanwhile.
		return nil
	}
	return v.remove(context.Background())
}

// dropUser reports whether the volume is now both unused and provisional.
func (s *Store) dropUser(name, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[name]
	if v == nil || !v.exists {
		return false
	}
	delete(v.users, id)
	return v.provisional && len(v.users) == 0
}

func (v *volume) dataDir() string { return filepath.Join(v.dir, "tmp", "data") }

// ready mounts the volume's disk, after a repair if it needs one and no
// container but the one with that id is in the way.
func (v *volume) ready(ctx context.Context, id string) (err error) {
	switch failed := errors.Is(v.disk.Health(), disk.ErrFailed); {
	case v.damage != nil:
		err = fault.Advise(v.damage, "repair the file and restart the server, or remove the volume")
	case v.mounted && !failed:
		v.disk.Expect()
	case !failed && v.mountDisk() == nil:
	case v.mounted && len(v.otherUsers(id)) > 0:
		err = fault.Advise(disk.ErrFailed, fmt.Sprintf("it is repaired once it has a single container: destroy %.500q", v.otherUsers(id)))
	default:
		if err = v.disk.Repair(ctx); err == nil {
			err = v.mountDisk()
		}
	}
	if err != nil {
		return fault.WrongState.Of(fault.Volume).Errorf("volume %s cannot be mounted: %w", v.name, err)
	}
	return nil
}
