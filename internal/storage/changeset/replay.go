package changeset

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Options say how changes are made again.
type Options struct {
	// UID and GID give the id in the new tree for one in the upper directory.
	UID, GID func(uint32) uint32
	// Skip holds the paths to leave as they are, without a leading slash.
	Skip map[string]bool
}

// A replay is one run of [Replay].
type replay struct {
	Options
	ctx  context.Context
	root dir
	// helpers has an element for each further goroutine that is at work.
	helpers chan struct{}
	size    atomic.Uint64

	// linking is held until a file that has several names exists under its first.
	linking sync.Mutex
	links   hardLinks

	mu sync.Mutex // guards moved
	// moved holds the directories that wait under a temporary name, by their new path.
	moved map[string]parked
}

// Replay makes the changes of an upper directory again in root, an overlay on the
// same lower layers that nothing else uses meanwhile. So the kernel writes the
// whiteouts and redirects, and a renamed directory costs nothing for its content.
// Replay returns the number of bytes that it copied.
func Replay(ctx context.Context, upper, root *os.File, o Options) (size uint64, err error) {
	r := &replay{
		Options: o, ctx: ctx, root: dir{root, "."}, links: hardLinks{}, moved: map[string]parked{},
		helpers: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxWorkers)-1),
	}
	top, err := dir{upper, "."}.lookUp(".")
	if err != nil {
		return 0, err
	}
	if err := r.parkMoved(top.parent); err != nil {
		return 0, err
	}
	if err := r.mergeDir(top, r.root); err != nil {
		return 0, err
	}
	if len(r.moved) > 0 {
		return 0, errChanged
	}
	return r.size.Load(), nil
}

// mergeDir applies the directory e to the one of its name in parent.
func (r *replay) mergeDir(e *entry, parent dir) error {
	from, err := e.parent.openDir(e.name)
	if err != nil {
		return err
	}
	defer from.close()
	to, err := parent.openDir(e.name)
	if err != nil {
		return err
	}
	defer to.close()
	children, err := from.list()
	if err != nil {
		return err
	}
	// First, so that no new file inherits a lower layer's default ACL.
	if err := cmp.Or(clearXattrs(to.at(".")), r.parkRenamed(from, to, children)); err != nil {
		return err
	}
	if err := r.applyAll(from, to, children); err != nil {
		return err
	}
	return r.setAttributes(e, parent)
}

func (r *replay) apply(from, to dir, name string) error {
	if err := context.Cause(r.ctx); err != nil || r.Skip[path.Join(from.path, name)] {
		return err
	}
	e, err := from.lookUp(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil // A copy into the container, which is not frozen, has just renamed it.
	case err != nil:
		return err
	case e.isDeletion():
		return to.remove(name)
	case e.kind() == unix.S_IFDIR:
		if err := r.placeDir(e, to); err != nil {
			return err
		}
		return r.mergeDir(e, to)
	}
	if e.stat.Nlink > 1 {
		r.linking.Lock()
		defer r.linking.Unlock()
	}
	if first, found := r.links.firstPath(e); found {
		return to.replace(name, func() error { return os.NewSyscallError("link", unix.Linkat(r.root.fd(), first, to.fd(), name, 0)) })
	}
	if err := to.replace(name, func() error { return r.create(e, to) }); err != nil {
		return err
	}
	return r.setAttributes(e, to)
}

// placeDir sees to it that to has the directory that e's entries are changes to.
func (r *replay) placeDir(e *entry, to dir) error {
	if p, ok := r.unpark(e.path); ok {
		if err := to.remove(e.name); err != nil {
			return err
		}
		return os.NewSyscallError("rename", unix.Renameat(p.parent.fd(), p.name, to.fd(), e.name))
	}
	opaque, redirect, err := e.parent.origin(e.name)
	if err != nil {
		return err
	}
	if old, err := to.lookUp(e.name); err == nil && old.kind() == unix.S_IFDIR && !opaque && redirect == "" {
		return nil
	}
	return to.replace(e.name, func() error { return os.NewSyscallError("mkdir", unix.Mkdirat(to.fd(), e.name, 0o700)) })
}

func (r *replay) create(e *entry, to dir) error {
	switch e.kind() {
	case unix.S_IFLNK:
		target, err := e.readlink()
		if err != nil {
			return err
		}
		return os.NewSyscallError("symlink", unix.Symlinkat(target, to.fd(), e.name))
	case unix.S_IFIFO:
		return os.NewSyscallError("mkfifo", unix.Mkfifoat(to.fd(), e.name, 0o600))
	default:
		copied, err := copyFile(r.ctx, e, to)
		r.size.Add(copied)
		return err
	}
}

// replace calls create, and again without what was in its way.
func (d dir) replace(name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := d.remove(name); err != nil {
		return err
	}
	return create()
}

func (d dir) remove(name string) error {
	switch err := unix.Unlinkat(d.fd(), name, 0); {
	case errors.Is(err, unix.EISDIR):
		return os.RemoveAll(d.at(name))
	case errors.Is(err, unix.ENOENT):
		return nil
	default:
		return os.NewSyscallError("unlink", err)
	}
}
