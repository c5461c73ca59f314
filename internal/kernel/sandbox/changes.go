package sandbox

import (
	"os"
	"path/filepath"

	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Changes returns what the sandbox of a spec has written to its root.
func (l *Launcher) Changes(spec Spec) rootfs.Changes {
	return rootfs.Changes{Source: spec.Rootfs, Builtin: l.builtin, Volume: filepath.Join(spec.Dir, "tmp"), IDs: spec.IDs}
}

// OpenUnmapped returns a root of the source that shows ids as they are on disk,
// and writes to volume. It is in no namespace, and closing the file unmounts it.
func (l *Launcher) OpenUnmapped(source rootfs.Source, volume string) (*os.File, error) {
	var root mount.Detached
	err := thread.Run(func() error {
		tree, err := rootfs.Open(rootfs.Options{Source: source, Builtin: l.builtin, Volume: volume})
		if err != nil {
			return err
		}
		defer tree.Close()
		// The thread's end would drop its mounts too, but perhaps only after root is closed.
		defer func() { _ = l.base.enter() }()
		if err := l.base.enterCopy(); err != nil {
			return err
		}
		if err := tree.Mount(); err != nil {
			return err
		}
		root, err = mount.CloneTree(rootfs.Dir, 0)
		return err
	})
	return root.File, err
}
