package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/rootfs"
)

func depth(path string) int { return strings.Count(path, "/") }

// moveOutermostFirst moves to the front the first binding whose target is
// nearest to the root once links are followed, since no other can hide that one.
// Each mount can change where links lead, so one sort would not do.
func moveOutermostFirst(pending []*binding) {
	var depths []int
	for _, b := range pending {
		resolved, _ := securejoin.SecureJoin("/", b.Target) // attach reports a target that does not resolve
		depths = append(depths, depth(resolved))
	}
	i := slices.Index(depths, slices.Min(depths))
	outermost := pending[i]
	copy(pending[1:], pending[:i])
	pending[0] = outermost
}

func (s *Sandbox) attach(b *binding, attached []*binding) error {
	target, err := rootfs.Make(b.Target, b.mode, s.ids)
	// The server has no id of its own in a mount that is id-mapped.
	if errors.Is(err, rootfs.ErrNotWritable) || errors.Is(err, unix.EOVERFLOW) {
		if err = b.makeTargetOnHost(attached, err); err == nil {
			target, err = rootfs.Make(b.Target, b.mode, s.ids)
		}
	}
	if err != nil {
		return err
	}
	if target == "/" {
		return errOverRoot
	}
	return b.tree.Attach(target)
}

// makeTargetOnHost makes the mount point in the source of the innermost mount
// that the client placed b beneath, or returns refusal if there is none. It goes
// by the targets as they are written: if it followed links, a rootfs could have
// a file of its own choosing made in a directory of the host.
func (b *binding) makeTargetOnHost(attached []*binding, refusal error) error {
	var outer *binding
	for _, a := range attached {
		if a.hostDir != nil && strings.HasPrefix(b.Target, a.Target+"/") && (outer == nil || len(a.Target) >= len(outer.Target)) {
			outer = a
		}
	}
	if outer == nil {
		return refusal
	}
	name := strings.TrimPrefix(b.Target, outer.Target+"/")
	if err := outer.makeInSource(name, b.mode); err != nil {
		if outer.Name != "" {
			return fault.Invalid.Errorf("make the mount point in %s: %w", outer.Name, err)
		}
		return fault.Advise(fault.Invalid.Errorf("make the mount point in %s: %w", outer.Source, err),
			"make "+filepath.Join(outer.Source, name)+" on the host first")
	}
	return nil
}

// makeInSource leaves nothing of root's in a source that is shown as its owner's.
func (b *binding) makeInSource(name string, mode fs.FileMode) error {
	var missing []string
	for path := name; b.Owners == SourceOwner && path != "."; path = filepath.Dir(path) {
		if _, err := b.hostDir.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, path)
		}
	}
	if err := makeIn(b.hostDir, name, mode); err != nil {
		return err
	}
	for _, path := range missing {
		if err := b.hostDir.Lchown(path, int(b.source.Uid), int(b.source.Gid)); err != nil {
			return err
		}
	}
	return nil
}

func makeIn(dir *os.Root, name string, mode fs.FileMode) error {
	if mode.IsDir() {
		return dir.MkdirAll(name, mode.Perm())
	}
	if err := dir.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := dir.OpenFile(name, os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil // another Create has just made it
	} else if err != nil {
		return err
	}
	return file.Close()
}
