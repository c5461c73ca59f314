package rootfs

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
)

// MakeWorkingDir makes the source's working directory in the root at Dir if no
// layer has it. Call it once /tmp and the homes exist: they may be its parents,
// and have modes of their own.
func MakeWorkingDir(source Source, ids idmap.Map) error {
	if source.WorkingDir == "" {
		return nil
	}
	err := confined(Dir, func() error {
		_, err := Make(source.WorkingDir, fs.ModeDir|0o755, ids)
		return err
	})
	// If a file is in the way, only the processes that start there need fail.
	if err != nil && !errors.Is(err, unix.ENOTDIR) {
		return fmt.Errorf("make the image's working directory: %w", err)
	}
	return nil
}
