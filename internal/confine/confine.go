// Package confine resolves paths in trees that someone else controls, such as
// an image's layer or a container's files, so that no link or ".." in them
// leads to a file of the host.
//
// A directory is returned as an O_PATH descriptor, for system calls such as openat.
package confine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"
)

// ErrOutside means that a link or ".." leads out of the tree.
var ErrOutside = errors.New("a link leads out of the directory")

// DirBeneath opens a directory under top. It follows the links that stay under
// top, and fails with [ErrOutside] at any other.
func DirBeneath(top *os.File, path string) (*os.File, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS}
	for {
		switch fd, err := unix.Openat2(int(top.Fd()), path, how); {
		case err == nil:
			return os.NewFile(uintptr(fd), path), nil
		case errors.Is(err, unix.EXDEV):
			return nil, &fs.PathError{Op: "open", Path: path, Err: ErrOutside}
		case !errors.Is(err, unix.EAGAIN): // A rename anywhere on the host makes the kernel doubt a "..".
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// ReadFile reads path as a process whose root is the directory root would: an
// absolute link starts again at root, and ".." stops there. It refuses
// anything but a regular file of at most limit bytes.
func ReadFile(root, path string, limit int64) ([]byte, error) {
	handle, err := pathrs.OpenInRoot(root, path)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", path, limit)
	}
	file, err := pathrs.Reopen(handle, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
