// Package changeset reads the changes that overlayfs keeps in an upper directory
// or a layer. It makes them again in another tree, or writes them as an OCI layer.
//
// A container has shaped the directory, so no link in it is ever followed.
package changeset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// maxDepth bounds the descriptors that a walk holds.
const maxDepth = 512

// A dir is an open directory, with its path from the top of its tree.
type dir struct {
	*os.File
	path string
}

func (d dir) fd() int { return int(d.Fd()) }

func (d dir) close() { _ = d.Close() }

// at returns a path for the calls that take no descriptor.
func (d dir) at(name string) string { return "/proc/self/fd/" + strconv.Itoa(d.fd()) + "/" + name }

// openDir opens a directory beneath d, through no link and into no other mount.
func (d dir) openDir(name string) (dir, error) {
	child := dir{path: path.Join(d.path, name)}
	if strings.Count(child.path, "/") >= maxDepth {
		return child, fault.Invalid.Of(fault.File).Errorf("directories are nested more than %d deep", maxDepth)
	}
	fd, err := unix.Openat2(d.fd(), name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOATIME | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return child, os.NewSyscallError("open", err)
	}
	child.File = os.NewFile(uintptr(fd), child.path)
	return child, nil
}

// list returns a directory's entries, sorted. It can be called once.
func (d dir) list() ([]fs.DirEntry, error) {
	entries, err := d.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// An entry is a name in a directory.
type entry struct {
	parent     dir
	name, path string
	stat       unix.Stat_t
}

func (d dir) lookUp(name string) (*entry, error) {
	e := &entry{parent: d, name: name, path: path.Join(d.path, name)}
	if len(e.path) >= unix.PathMax {
		return nil, fault.Invalid.Of(fault.File).Errorf("the path has more than %d bytes", unix.PathMax-1)
	}
	return e, os.NewSyscallError("stat", unix.Fstatat(d.fd(), name, &e.stat, unix.AT_SYMLINK_NOFOLLOW))
}

func (e *entry) kind() uint32 { return e.stat.Mode & unix.S_IFMT }

// isDeletion is true of a whiteout, and of what no copy should have: a socket
// that nothing listens on, or a device.
func (e *entry) isDeletion() bool {
	return !slices.Contains([]uint32{unix.S_IFDIR, unix.S_IFREG, unix.S_IFLNK, unix.S_IFIFO}, e.kind())
}

func (e *entry) readlink() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(e.parent.fd(), e.name, target)
	return string(target[:max(n, 0)]), os.NewSyscallError("readlink", err)
}

// open opens a regular file. It does not block if a FIFO has just taken its place.
func (e *entry) open() (int, error) {
	fd, err := unix.Openat(e.parent.fd(), e.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open", err)
}

// hardLinks holds the first path of each file that has several.
type hardLinks map[[2]uint64]string

// firstPath returns an earlier name of e's file, or else notes that e is the first.
func (h hardLinks) firstPath(e *entry) (first string, found bool) {
	if e.stat.Nlink < 2 || e.kind() == unix.S_IFDIR {
		return "", false
	}
	inode := [2]uint64{e.stat.Dev, e.stat.Ino}
	if first, found = h[inode]; !found {
		h[inode] = e.path
	}
	return first, found
}

// A pathError names the file that a walk failed at.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string { return fmt.Sprintf("%.200q: %v", e.path, e.err) }
func (e *pathError) Unwrap() error { return e.err }

// failedAt adds a path to err, unless it has that of a file further down.
func (d dir) failedAt(name string, err error) error {
	if _, named := errors.AsType[*pathError](err); named || err == nil {
		return err
	}
	return &pathError{path.Join("/", d.path, name), err}
}

// A contextWriter fails once its context has ended.
type contextWriter struct {
	ctx context.Context
	io.Writer
}

func (w contextWriter) Write(b []byte) (int, error) {
	if err := context.Cause(w.ctx); err != nil {
		return 0, err
	}
	return w.Writer.Write(b)
}
