package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Mount shows a directory or file of the host inside a container, with its
// owners as they are and without the mounts beneath it.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only"`
}

var errOverRoot = errors.New("a bind mount cannot replace the container's root")

// Validate reports what is wrong with m, as far as the host can tell.
func (m Mount) Validate() error {
	_, err := os.Stat(m.Source)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return fault.New("Source path for bind mount does not exist: "+m.Source, "name a path on the server's host")
	case err != nil:
		return fmt.Errorf("source of bind mount: %w", err)
	case len(m.Target) >= unix.PathMax || strings.ContainsRune(m.Target, 0):
		return fmt.Errorf("destination of bind mount is not a path: it holds a NUL or more than %d bytes", unix.PathMax-1)
	case filepath.Join("/", m.Target) == "/":
		return fault.Advise(errOverRoot, "give dst_path a directory beneath /, or name the source as the rootfs")
	}
	return nil
}

// Bind attaches mounts in order, and makes the targets that are missing. Links
// in a target are followed inside the container. The Sandbox must come from
// Start and have run no job. After an error, some of the mounts may be attached.
func (s *Sandbox) Bind(mounts []Mount) error {
	if len(mounts) == 0 {
		return nil
	}
	if !s.child {
		return errors.New("bind mounts can be attached only to a new container")
	}
	sources := make([]mount.Detached, len(mounts))
	for i, m := range mounts {
		if err := m.Validate(); err != nil {
			return err
		}
		attributes := uint64(mount.NoSetuid | mount.NoDevice)
		if m.ReadOnly {
			attributes |= mount.ReadOnly
		}
		var err error
		if sources[i], err = mount.Clone(m.Source, attributes); err != nil {
			return fmt.Errorf("source of bind mount: %w", err)
		}
		defer sources[i].Release()
	}
	return thread.Run(func() error {
		if err := s.join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		for i, m := range mounts {
			if err := s.attach(sources[i], m.Target); err != nil {
				return fmt.Errorf("bind mount %s on %s: %w", m.Source, m.Target, err)
			}
		}
		return nil
	})
}

func (s *Sandbox) attach(source mount.Detached, target string) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info.IsDir() {
		mode = fs.ModeDir | 0o755
	}
	if target, err = rootfs.Make(target, mode, s.ids); err != nil {
		return err
	}
	if target == "/" {
		return errOverRoot
	}
	return source.Attach(target)
}
