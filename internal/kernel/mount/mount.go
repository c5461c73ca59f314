// Package mount carries mounts between mount namespaces as descriptors.
package mount

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Attributes that a clone can be given.
const (
	ReadOnly = unix.MOUNT_ATTR_RDONLY
	NoSetuid = unix.MOUNT_ATTR_NOSUID
	NoDevice = unix.MOUNT_ATTR_NODEV
)

// Detached is a mount that belongs to no namespace yet. Closing it before it
// is attached unmounts it.
type Detached struct{ *os.File }

// Clone returns a private bind mount of path, without the mounts beneath it.
// It follows links.
func Clone(path string, attributes uint64) (Detached, error) {
	return clone(path, 0, attributes)
}

// CloneTree is Clone with the mounts beneath path.
func CloneTree(path string, attributes uint64) (Detached, error) {
	return clone(path, unix.AT_RECURSIVE, attributes)
}

func clone(path string, flags uint, attributes uint64) (Detached, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, flags|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return Detached{}, &os.PathError{Op: "open_tree", Path: path, Err: err}
	}
	// The clone of a shared mount is its peer until told otherwise.
	attr := unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", flags|unix.AT_EMPTY_PATH, &attr); err != nil {
		_ = unix.Close(fd)
		return Detached{}, &os.PathError{Op: "mount_setattr", Path: path, Err: err}
	}
	return Detached{os.NewFile(uintptr(fd), path)}, nil
}

// MapIDs makes the mount show each id on disk as the host id that the user
// namespace maps it to.
func (d Detached) MapIDs(userNS *os.File) error {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userNS.Fd())}
	if err := unix.MountSetattr(int(d.Fd()), "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return &os.PathError{Op: "id-map", Path: d.Name(), Err: err}
	}
	return nil
}

// Attach mounts d on target in the calling thread's namespace. It does not
// follow a link at target.
func (d Detached) Attach(target string) error {
	if err := unix.MoveMount(int(d.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount %s on %s: %w", d.Name(), target, err)
	}
	return nil
}

// Release closes the descriptor. An attached mount stays.
func (d Detached) Release() { _ = d.Close() }

// New mounts a new filesystem of the given type on target.
func New(fstype, target string, flags uintptr, options string) error {
	if err := unix.Mount(fstype, target, fstype, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", fstype, target, err)
	}
	return nil
}

// Reconfigure changes one option of the filesystem that is mounted on target,
// and leaves the mount's own attributes as they are.
func Reconfigure(target, option, value string) error {
	fd, err := unix.Fspick(unix.AT_FDCWD, target, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
	if err != nil {
		return &os.PathError{Op: "fspick", Path: target, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	if err = unix.FsconfigSetString(fd, option, value); err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	if err != nil {
		return fmt.Errorf("set %s=%s on %s: %w", option, value, target, err)
	}
	return nil
}
