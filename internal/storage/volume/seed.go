package volume

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/kernel/idmap"
)

// A Seed is what an empty volume starts as: the directory that it will cover.
type Seed struct {
	// Root is that of a container which has run no job and has no mounts of its
	// client's yet, so nothing in it changes during the copy.
	Root *os.File
	Path string
	IDs  idmap.Map
	// Owner gets the volume if the root has no such directory.
	Owner idmap.User
	// Durable means that the copy must outlast a power cut.
	Durable bool
}

// Fill makes dir a copy of the seed, unless dir has files. The copy appears
// whole or not at all. Calls for one dir must take turns.
func (s Seed) Fill(ctx context.Context, dir string) error {
	exists, empty, err := probe(dir)
	if err != nil || !empty {
		return err
	}
	source, err := s.open()
	if err != nil || source == nil && exists {
		return err
	}
	defer func() { _ = source.Close() }() // Closing nil is harmless.

	staged := atomicfile.Staged(dir)
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if err = s.stage(ctx, source, staged); err == nil {
		err = unix.Rename(staged, dir) // os.Rename would not replace an empty directory.
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(staged))
	}
	if !s.Durable {
		return nil
	}
	return atomicfile.SyncPath(filepath.Dir(dir))
}

func probe(dir string) (exists, empty bool, err error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, true, nil
	} else if err != nil {
		return false, false, err
	}
	defer func() { _ = file.Close() }()
	if _, err = file.Readdirnames(1); errors.Is(err, io.EOF) {
		return true, true, nil
	}
	return true, false, err
}

// open returns nil if the image has no directory at the path. What is wrong with
// a path that cannot be a mount point is reported by the mount.
func (s Seed) open() (*os.File, error) {
	fd, err := unix.Openat2(int(s.Root.Fd()), s.Path, &unix.OpenHow{
		Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if errors.Is(err, unix.EAGAIN) { // A rename anywhere on the host raced with a "..".
		return s.open()
	}
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENAMETOOLONG):
		return nil, nil
	case err != nil:
		return nil, &fs.PathError{Op: "open", Path: s.Path, Err: err}
	}
	dir := os.NewFile(uintptr(fd), s.Path)
	// A link may have led to the root, or into /proc, /sys or /dev.
	var filesystem unix.Statfs_t
	err = unix.Fstatfs(fd, &filesystem)
	if err != nil || filesystem.Type != unix.OVERLAYFS_SUPER_MAGIC || sameFile(dir, s.Root) {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (s Seed) stage(ctx context.Context, source *os.File, staged string) error {
	if err := os.Mkdir(staged, 0o700); err != nil {
		return err
	}
	top, err := os.Open(staged)
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	c := copier{ids: s.IDs, top: top, linked: map[inode]string{}}
	if source != nil {
		err = c.copyDir(ctx, source, top, ".")
	} else {
		err = errors.Join(top.Chown(c.stored(s.IDs.Host(s.Owner.UID)), c.stored(s.IDs.Host(s.Owner.GID))), top.Chmod(0o755))
	}
	switch {
	case err != nil || !s.Durable:
		return err
	case c.entries == 0:
		return top.Sync()
	default: // One wait for the disk, instead of one for each file.
		return os.NewSyscallError("syncfs", unix.Syncfs(int(top.Fd())))
	}
}
