package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
)

// ErrNotWritable reports that Make would have had to write in a directory that
// is read-only or belongs to the host.
var ErrNotWritable = errors.New("is not the container's to write in")

// Make sees to it that path exists, as a directory or else a file by mode, and
// returns where it is once links are followed, dangling ones too. What it makes
// belongs to the container's root, and it makes nothing in a directory that
// does not belong to the container.
//
// The calling thread's root must be the container's, and no job may have run.
func Make(path string, mode fs.FileMode, ids idmap.Map) (string, error) {
	resolved, err := securejoin.SecureJoin("/", path)
	if err == nil {
		err = makeResolved(resolved, mode, ids)
	}
	for _, badPath := range []error{ErrNotWritable, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG} {
		if errors.Is(err, badPath) {
			return "", fault.Invalid.Wrap(err)
		}
	}
	return resolved, err
}

func makeResolved(path string, mode fs.FileMode, ids idmap.Map) error {
	info, err := os.Lstat(path)
	switch {
	case err == nil && mode.IsDir() && !info.IsDir():
		return &os.PathError{Op: "make directory", Path: path, Err: unix.ENOTDIR}
	case err == nil && !mode.IsDir() && info.IsDir():
		return &os.PathError{Op: "make file", Path: path, Err: unix.EISDIR}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	parent := filepath.Dir(path)
	if err := makeResolved(parent, fs.ModeDir|0o755, ids); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Lstat(parent, &stat); err != nil {
		return &os.PathError{Op: "lstat", Path: parent, Err: err}
	}
	if !ids.Has(stat.Uid) || errors.Is(unix.Access(parent, unix.W_OK), unix.EROFS) {
		return fmt.Errorf("%s does not exist, and %s %w", path, parent, ErrNotWritable)
	}
	if mode.IsDir() {
		err = os.Mkdir(path, mode)
	} else if err = unix.Mknod(path, unix.S_IFREG, 0); err != nil {
		err = &os.PathError{Op: "make file", Path: path, Err: err}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Lchown(path, int(ids.Block), int(ids.Block)), os.Chmod(path, mode))
}
