package inittool

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// moveByCopy is a rename to another filesystem. An overlay needs it also for a
// directory that comes from its image.
func moveByCopy(from, to string) error {
	if err := syscall.Access(filepath.Dir(from), 2); err != nil {
		return pathError("rename", from, err)
	}
	draft := filepath.Join(filepath.Dir(to), ".move-"+strconv.Itoa(os.Getpid()))
	err := copyTree(from, draft)
	if err == nil {
		err = os.Rename(draft, to)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return os.RemoveAll(from)
}

func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = copyDir(from, to)
	case fs.ModeSymlink:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	case 0:
		err = errors.Join(copyFile(from, to), replaceMetadata(to, readMetadata(from)))
	default:
		err = pathError("copy the special file", from, syscall.EINVAL)
	}
	if err != nil {
		return err
	}
	mode, stat := info.Mode(), info.Sys().(*syscall.Stat_t)
	if os.Lchown(to, int(stat.Uid), int(stat.Gid)) != nil {
		mode &^= fs.ModeSetuid | fs.ModeSetgid // Only root may give files away.
	}
	if mode.Type() == fs.ModeSymlink {
		return nil
	}
	return errors.Join(os.Chmod(to, mode), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func copyDir(from, to string) error {
	children, err := os.ReadDir(from)
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for i := 0; err == nil && i < len(children); i++ {
		err = copyTree(filepath.Join(from, children[i].Name()), filepath.Join(to, children[i].Name()))
	}
	return err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
