package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Mount shows a directory or file of the host inside a container, with its
// owners as they are and with the mounts that are beneath it at the time.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only"`
}

var errOverRoot = fault.Invalid.Errorf("a bind mount cannot replace the container's root")

// Validate reports what is wrong with m, as far as the host can tell.
func (m Mount) Validate() error {
	_, err := os.Stat(m.Source)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return fault.NotFound.Of(fault.File).New("Source path for bind mount does not exist: "+m.Source, "name a path on the server's host")
	case err != nil:
		return fault.Invalid.Errorf("source of bind mount: %w", err)
	case len(m.Target) >= unix.PathMax || strings.ContainsRune(m.Target, 0):
		return fault.Invalid.Errorf("destination of bind mount is not a path: it holds a NUL or more than %d bytes", unix.PathMax-1)
	case filepath.Join("/", m.Target) == "/":
		return fault.Advise(errOverRoot, "give dst_path a directory beneath /, or name the source as the rootfs")
	}
	return nil
}

// A binding is a Mount that has been taken from the host.
type binding struct {
	Mount
	tree mount.Detached
	// mode is that of a mount point for the source.
	mode fs.FileMode
	// hostDir is the source, if that is a directory. It is writable even if
	// the mount is not.
	hostDir *os.Root
}

// Bind attaches mounts, outer ones first whatever their order, and makes the
// targets that are missing. Of two mounts on one target the later is on top.
// Links in a target are followed inside the container. The Sandbox must come
// from Start and have run no job. After an error, some mounts may be attached.
func (s *Sandbox) Bind(mounts []Mount) error {
	if len(mounts) == 0 {
		return nil
	}
	if !s.child {
		return errors.New("bind mounts can be attached only to a new container")
	}
	var bindings []*binding
	for _, m := range mounts {
		if err := m.Validate(); err != nil {
			return err
		}
		b, err := openBinding(m)
		if err != nil {
			return fmt.Errorf("source of bind mount: %w", err)
		}
		defer b.close()
		bindings = append(bindings, b)
	}
	slices.SortStableFunc(bindings, func(a, b *binding) int { return cmp.Compare(depth(a.Target), depth(b.Target)) })
	return thread.Run(func() error {
		if err := s.join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		for done := range bindings {
			moveOutermostFirst(bindings[done:])
			b := bindings[done]
			if err := s.attach(b, bindings[:done]); err != nil {
				return fmt.Errorf("bind mount %s on %s: %w", b.Source, b.Target, err)
			}
		}
		return nil
	})
}

func openBinding(m Mount) (*binding, error) {
	attributes := uint64(mount.NoSetuid | mount.NoDevice)
	if m.ReadOnly {
		attributes |= mount.ReadOnly
	}
	tree, err := mount.CloneTree(m.Source, attributes)
	if err != nil {
		return nil, err
	}
	m.Target = filepath.Join("/", m.Target)
	b := &binding{Mount: m, tree: tree, mode: 0o644}
	info, err := tree.Stat()
	if err == nil && info.IsDir() {
		b.mode = fs.ModeDir | 0o755
		b.hostDir, err = os.OpenRoot(m.Source)
	}
	if err != nil {
		tree.Release()
		return nil, err
	}
	return b, nil
}

func (b *binding) close() {
	b.tree.Release()
	if b.hostDir != nil {
		_ = b.hostDir.Close()
	}
}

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
	if errors.Is(err, rootfs.ErrNotWritable) {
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
	if err := makeIn(outer.hostDir, name, b.mode); err != nil {
		return fault.Advise(fault.Invalid.Errorf("make the mount point in %s: %w", outer.Source, err),
			"make "+filepath.Join(outer.Source, name)+" on the host first")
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
