package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the descriptors that removeTree holds.
const maxDepth = 32

// removeTree is os.RemoveAll for a tree that a container shaped. That takes a
// descriptor for each level, and a container can nest more directories than the
// server has descriptors; this moves deep ones to the top instead.
func removeTree(ctx context.Context, path string) error {
	for {
		err := unix.Rmdir(path)
		if err == nil || errors.Is(err, unix.ENOENT) {
			return nil
		} else if !errors.Is(err, unix.ENOTEMPTY) {
			return &fs.PathError{Op: "remove", Path: path, Err: err}
		}
		top, err := openDir(unix.AT_FDCWD, path)
		if err != nil {
			return err
		}
		err = clearDir(ctx, top, top, 0)
		_ = top.Close()
		if err != nil {
			return err
		}
	}
}

// clearDir makes one pass over dir. Entries that it misses, because the
// directory changes as it is read, are left for the next.
func clearDir(ctx context.Context, top, dir *os.File, depth int) error {
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := removeEntry(ctx, top, dir, name, depth); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func removeEntry(ctx context.Context, top, dir *os.File, name string, depth int) error {
	at := int(dir.Fd())
	if err := unix.Unlinkat(at, name, 0); !errors.Is(err, unix.EISDIR) {
		return os.NewSyscallError("unlinkat", err)
	}
	if depth == maxDepth {
		return os.NewSyscallError("renameat", unix.Renameat(at, name, int(top.Fd()), rand.Text()))
	}
	sub, err := openDir(at, name)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Close() }()
	if err := clearDir(ctx, top, sub, depth+1); err != nil {
		return err
	}
	if err := unix.Unlinkat(at, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return os.NewSyscallError("unlinkat", err)
	}
	return nil
}

// openDir opens a directory, but not through a symbolic link at name itself.
func openDir(at int, name string) (*os.File, error) {
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
