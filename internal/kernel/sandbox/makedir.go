package sandbox

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/thread"
	"github.com/warden/warden/internal/storage/rootfs"
)

// MakeDir makes a directory and its parents in the container, unless it exists.
// The Sandbox must come from Start and have run no job.
func (s *Sandbox) MakeDir(path string) error {
	if !s.child {
		return errors.New("a directory can be made only in a new container")
	}
	return thread.Run(func() error {
		if err := s.join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		_, err := rootfs.Make(path, fs.ModeDir|0o755, s.ids)
		return err
	})
}
