package changeset

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

var errChanged = fault.Unavailable.New("a directory was renamed while the container's files were being copied", "try again")

// A parked directory has left its old name and waits for its new one. Renames
// take two steps because directories may have swapped places.
type parked struct {
	parent dir
	name   string
}

// parkMoved parks, in the root, the directories that went to another parent.
// Their redirects are paths in the untouched tree, so this comes before any other
// change, and inner directories come before those around them.
func (r *replay) parkMoved(upper dir) error {
	moves := map[string]string{}
	if err := r.findMoves(upper, ".", moves); err != nil {
		return err
	}
	for _, old := range slices.Backward(slices.Sorted(maps.Keys(moves))) {
		parent, err := r.root.openDir(path.Dir(old))
		if err == nil {
			err = r.park(parent, path.Base(old), r.root, moves[old])
			parent.close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return r.root.failedAt(old, err)
		}
	}
	return nil
}

// findMoves collects the new paths of moved directories by their old ones.
func (r *replay) findMoves(parent dir, name string, moves map[string]string) error {
	d, err := parent.openDir(name)
	if err != nil {
		return err
	}
	defer d.close()
	children, err := d.list()
	if err := cmp.Or(err, context.Cause(r.ctx)); err != nil {
		return err
	}
	for _, child := range children {
		current := path.Join(d.path, child.Name())
		if !child.IsDir() || r.Skip[current] {
			continue
		}
		_, redirect, err := d.origin(child.Name())
		if old, moved := strings.CutPrefix(redirect, "/"); moved {
			moves[old] = current
		}
		if err == nil {
			err = r.findMoves(d, child.Name(), moves)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return d.failedAt(child.Name(), err)
		}
	}
	return nil
}

// parkRenamed parks the directories that only changed their name. They stay in
// their parent, since overlayfs moves none whose path is longer than 256 bytes.
func (r *replay) parkRenamed(from, to dir, children []fs.DirEntry) error {
	for _, child := range children {
		current := path.Join(from.path, child.Name())
		if !child.IsDir() || r.Skip[current] {
			continue
		}
		_, redirect, err := from.origin(child.Name())
		if redirect != "" && !strings.Contains(redirect, "/") {
			err = r.park(to, redirect, to, current)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return from.failedAt(child.Name(), err)
		}
	}
	return nil
}

// park fails with [fs.ErrNotExist] if a lower layer that is the host's has lost the directory.
func (r *replay) park(parent dir, name string, in dir, newPath string) error {
	p := parked{in, "." + rand.Text()}
	if err := unix.Renameat(parent.fd(), name, in.fd(), p.name); err != nil {
		return os.NewSyscallError("rename", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.moved[newPath] = p
	return nil
}

// unpark returns the directory that waits for a path, if one does.
func (r *replay) unpark(newPath string) (parked, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, ok := r.moved[newPath]
	delete(r.moved, newPath)
	return p, ok
}
