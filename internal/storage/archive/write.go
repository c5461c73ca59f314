package archive

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

func modeOf(h *tar.Header) fs.FileMode {
	return h.FileInfo().Mode() & (fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky)
}

// stage makes the entry's file or link in dir under a name of its own.
func (u *unpacker) stage(dir *os.Root, h *tar.Header) (name string, err error) {
	name = ".warden-" + rand.Text()
	switch h.Typeflag {
	case tar.TypeSymlink:
		if err = dir.Symlink(h.Linkname, name); err == nil && u.Owner != nil {
			err = dir.Lchown(name, u.Owner.UID, u.Owner.GID)
		}
	case tar.TypeLink:
		err = u.writeCopy(dir, name, h)
	default:
		err = u.writeFile(dir, name, modeOf(h), u.tar)
	}
	if err != nil {
		_ = dir.Remove(name)
	}
	return name, err
}

// writeCopy turns a hard link into a file of its own.
func (u *unpacker) writeCopy(dir *os.Root, name string, h *tar.Header) error {
	original, err := u.root.OpenFile(h.Linkname, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer original.Close()
	if info, err := original.Stat(); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errors.New("a hard link to something other than a file")
	}
	return u.writeFile(dir, name, modeOf(h), original)
}

func (u *unpacker) writeFile(dir *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if !u.KeepSetID {
		mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	if err = copySparse(f, content, u.buffer); err == nil {
		err = u.settle(f, mode)
	}
	return errors.Join(err, f.Close())
}

// copySparse leaves a hole for each buffer of zeros, so that a sparse file
// within a container's disk limit cannot fill the host's disk.
func copySparse(f *os.File, content io.Reader, buffer []byte) error {
	var size, written int64
	for {
		n, err := content.Read(buffer)
		if n < 4096 && size == 0 || bytes.Count(buffer[:n], []byte{0}) < n {
			if _, err := f.WriteAt(buffer[:n], size); err != nil {
				return err
			}
			written = size + int64(n)
		}
		size += int64(n)
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return err
		case written < size:
			return f.Truncate(size)
		default:
			return nil
		}
	}
}

// replace renames staged over name, which may be an empty directory.
func replace(dir *os.Root, staged, name string) error {
	err := dir.Rename(staged, name)
	if errors.Is(err, syscall.EISDIR) || errors.Is(err, fs.ErrExist) {
		if err = dir.Remove(name); err == nil {
			err = dir.Rename(staged, name)
		}
	}
	if err != nil {
		_ = dir.Remove(staged)
	}
	return err
}

// makeDir keeps a directory that is there, and replaces anything else.
func (u *unpacker) makeDir(parent *os.Root, name string, mode fs.FileMode) error {
	info, err := parent.Lstat(name)
	if err == nil && !info.IsDir() {
		if err := parent.Remove(name); err != nil {
			return err
		}
	}
	if err != nil || !info.IsDir() {
		if err := parent.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return u.settleDir(parent, name, mode)
}

// settleDir leaves a directory of someone else's, such as /tmp, as it is.
func (u *unpacker) settleDir(parent *os.Root, name string, mode fs.FileMode) error {
	dir, err := parent.Open(name + "/.")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := u.settle(dir, mode); !errors.Is(err, syscall.EPERM) {
		return err
	}
	return nil
}

// settle works on the descriptor, since by name it could be raced to another
// file. The owner comes first, because chown clears setuid.
func (u *unpacker) settle(f *os.File, mode fs.FileMode) error {
	if u.Owner != nil {
		if err := f.Chown(u.Owner.UID, u.Owner.GID); err != nil {
			return err
		}
	}
	return f.Chmod(mode)
}
