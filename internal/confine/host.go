package confine

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// MaxLinks is how many links the kernel follows in one path.
const MaxLinks = 40

// HostDir opens a directory of the host, and follows no link whose owner is a
// container's uid. A host path can lead through files that containers write,
// such as the source of a bind mount, and a link there must not redirect root.
// The kernel has no such mode of lookup, so the path is walked a name at a time.
func HostDir(path string, isContainer func(uid uint32) bool) (*os.File, error) {
	fd, err := (&hostWalk{isContainer: isContainer}).walk(unix.AT_FDCWD, path)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

type hostWalk struct {
	isContainer func(uid uint32) bool
	links       int
}

// walk returns a descriptor for path, which is relative to dir.
func (w *hostWalk) walk(dir int, path string) (int, error) {
	if path == "" {
		return -1, unix.ENOENT
	}
	start := "."
	if path[0] == '/' {
		start = "/"
	}
	fd, err := unix.Openat(dir, start, unix.O_PATH|unix.O_CLOEXEC, 0)
	for name := range strings.SplitSeq(path, "/") {
		if err == nil && name != "" {
			parent := fd
			fd, err = w.step(parent, name)
			_ = unix.Close(parent)
		}
	}
	return fd, err
}

func (w *hostWalk) step(dir int, name string) (int, error) {
	// O_DIRECTORY also triggers an automount.
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags|unix.O_DIRECTORY, 0)
	if err != unix.ENOTDIR {
		return fd, err
	}
	if fd, err = unix.Openat(dir, name, flags, 0); err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	switch err := unix.Fstat(fd, &stat); {
	case err != nil:
		return -1, err
	case stat.Mode&unix.S_IFMT != unix.S_IFLNK:
		return -1, unix.ENOTDIR
	case w.isContainer(stat.Uid):
		return -1, fault.Denied.Of(fault.File).Errorf("%q is a link that belongs to a container, and is not followed on the host", name)
	}
	// The text of a link such as /proc/PID/root does not say where it leads.
	var filesystem unix.Statfs_t
	if unix.Fstatfs(fd, &filesystem) == nil && filesystem.Type == unix.PROC_SUPER_MAGIC {
		return unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if w.links++; w.links > MaxLinks {
		return -1, unix.ELOOP
	}
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", target)
	if err != nil {
		return -1, err
	}
	return w.walk(dir, string(target[:n]))
}
