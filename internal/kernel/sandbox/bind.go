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
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
)

// Mount shows a directory or file of the host inside a container, with the
// mounts that are beneath it at the time.
type Mount struct {
	Source, Target string
	ReadOnly       bool
	Owners         Owners
	// User is who owns the files of a mount with [SourceOwner].
	User idmap.User
	// Name is what errors call a source whose path the client does not know.
	Name string
}

var errOverRoot = fault.Invalid.Errorf("a bind mount cannot replace the container's root")

// Validate reports what is wrong with m, as far as the host can tell.
func (m Mount) Validate() error {
	info, err := os.Stat(m.Source)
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
	return m.checkOwner(info.Sys().(*syscall.Stat_t))
}

// A binding is a Mount that has been taken from the host.
type binding struct {
	Mount
	tree   mount.Detached
	source *syscall.Stat_t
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
		if err := b.mapOwners(s.ids); err != nil {
			return err
		}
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
				return fmt.Errorf("bind mount %s on %s: %w", cmp.Or(b.Name, b.Source), b.Target, err)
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
	b.source = info.Sys().(*syscall.Stat_t)
	return b, nil
}

func (b *binding) close() {
	b.tree.Release()
	if b.hostDir != nil {
		_ = b.hostDir.Close()
	}
}
