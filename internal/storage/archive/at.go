package archive

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// The functions here act on one name in an open directory, and follow no link
// at that name. They exist because os.Root follows links, and knows nothing of
// mount points, pipes or files without a name.

const createFlags = unix.O_RDWR | unix.O_CREAT | unix.O_EXCL

func fd(f *os.File) int { return int(f.Fd()) }

// openAt does not block on a pipe that was put in a file's place.
func openAt(dir *os.File, name string, flags int) (*os.File, error) {
	return openFollowing(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK)
}

func openFollowing(dir *os.File, name string, flags int) (*os.File, error) {
	opened, err := unix.Openat(fd(dir), name, flags|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), name), nil
}

func openDirAt(dir *os.File, name string) (*os.File, error) {
	return openAt(dir, name, unix.O_PATH|unix.O_DIRECTORY)
}

type status struct{ unix.Statx_t }

// An inode identifies a file under any of its names.
type inode struct{ device, number uint64 }

// statAt describes dir itself, which may be any file, if name is empty.
func statAt(dir *os.File, name string) (s status, err error) {
	err = unix.Statx(fd(dir), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &s.Statx_t)
	return s, err
}

func (s *status) kind() uint16       { return s.Mode & unix.S_IFMT }
func (s *status) mode() uint32       { return uint32(s.Mode &^ unix.S_IFMT) }
func (s *status) inode() inode       { return inode{unix.Mkdev(s.Dev_major, s.Dev_minor), s.Ino} }
func (s *status) isMountPoint() bool { return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

func readlinkAt(dir *os.File, name string) (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd(dir), name, target)
	return string(target[:max(n, 0)]), err
}

// onKernelFS reports whether f is in /proc, /sys or /dev/pts, which hold no stored files.
func onKernelFS(f *os.File) bool {
	var filesystem unix.Statfs_t
	return unix.Fstatfs(fd(f), &filesystem) == nil &&
		(filesystem.Type == unix.PROC_SUPER_MAGIC || filesystem.Type == unix.SYSFS_MAGIC || filesystem.Type == unix.DEVPTS_SUPER_MAGIC)
}

// isDevDir reports whether dir is the process's /dev.
func isDevDir(dir *os.File) bool {
	dev, _ := statAt(dir, "/dev")
	here, err := statAt(dir, "")
	return err == nil && here.inode() == dev.inode()
}

// eachChild calls visit for the names in a directory until it returns an error.
func eachChild(parent *os.File, name string, visit func(dir *os.File, child string) error) error {
	dir, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		children, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, child := range children {
			if err := visit(dir, child); err != nil {
				return err
			}
		}
	}
}

func removeAll(dir *os.File, name string) error {
	if err := unix.Unlinkat(fd(dir), name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	if err := eachChild(dir, name, removeAll); err != nil {
		return err
	}
	return unix.Unlinkat(fd(dir), name, unix.AT_REMOVEDIR)
}
