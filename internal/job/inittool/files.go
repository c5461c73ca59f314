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

func (s *session) describe(path string) (*Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	e := &Entry{
		Path: path, Mode: info.Mode(), Size: info.Size(), Modified: info.ModTime().UnixNano(),
		Owner: s.users.name(stat.Uid), Group: s.groups.name(stat.Gid), Metadata: readMetadata(path),
	}
	if e.Mode.Type() == fs.ModeSymlink {
		e.Target, _ = os.Readlink(path) // It may have gone since.
		if target, err := os.Stat(path); err == nil {
			e.Mode = target.Mode()
		}
	}
	return e, nil
}

func (s *session) emitEntry(path string) error {
	e, err := s.describe(path)
	if err == nil {
		s.emit(e)
	}
	return err
}

func (s *session) stat(args []string) error { return s.emitEntry(resolve(args[0])) }

func (s *session) list(args []string) error {
	depth, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	return s.listDir(resolve(args[0]), depth)
}

// listDir follows no links beneath dir, and passes over what it cannot read there.
func (s *session) listDir(dir string, depth int) error {
	children, err := os.ReadDir(dir)
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		if s.emitEntry(path) == nil && child.IsDir() && depth > 1 {
			_ = s.listDir(path, depth-1)
		}
	}
	return err
}

func (s *session) makeDir(args []string) error {
	path := resolve(args[0])
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return pathError("mkdir", path, syscall.EEXIST)
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	return s.emitEntry(path)
}

func (s *session) move(args []string) error {
	from, to := resolve(args[0]), resolve(args[1])
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	err := os.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		err = moveByCopy(from, to)
	}
	if err != nil {
		return err
	}
	return s.emitEntry(to)
}

func (s *session) remove(args []string) error { return os.RemoveAll(resolve(args[0])) }

func (s *session) read(args []string) error {
	path := resolve(args[0])
	file, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	if err := errors.Join(s.emitEntry(path), s.out.Flush()); err != nil {
		return err
	}
	if _, err := io.Copy(os.Stdout, file); err != nil {
		// A record would pass for content.
		os.Exit(complain("read", err))
	}
	return nil
}

// write changes the file in place, as a shell's redirection does, so that it
// keeps its owner, mode and links.
func (s *session) write(args []string) error {
	path := resolve(args[0])
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err := io.Copy(file, os.Stdin); err != nil {
		return err
	}
	if err := errors.Join(file.Close(), replaceMetadata(path, args[1:])); err != nil {
		return err
	}
	return s.emitEntry(path)
}

// openRegular refuses pipes and devices, which may never end.
func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, err
	}
	switch info, err := file.Stat(); {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, pathError("open", path, syscall.EISDIR)
	case !info.Mode().IsRegular():
		return nil, pathError("open the special file", path, syscall.EINVAL)
	}
	return file, nil
}
