package transfer

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/archive"
)

const maxLinks = 40 // as the kernel allows

// openHostDir opens a directory on the host, following no link that a
// container owns. A host path can lead through files that containers write,
// by a bind mount or by tmp/rootfs, and a link there must not redirect the server.
func (v View) openHostDir(path string) (*os.Root, error) {
	links := 0
	fd, err := v.walk(unix.AT_FDCWD, path, &links)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d/", fd))
}

// walk returns an O_PATH descriptor for path, which is relative to dir.
func (v View) walk(dir int, path string, links *int) (int, error) {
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
			fd, err = v.step(parent, name, links)
			_ = unix.Close(parent)
		}
	}
	return fd, err
}

func (v View) step(dir int, name string, links *int) (int, error) {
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
	case stat.Uid == v.IDs.UID || stat.Uid-v.IDs.Block < idmap.BlockSize || v.IsTenant != nil && v.IsTenant(stat.Uid):
		return -1, fmt.Errorf("%q is a link that belongs to a container, and is not followed on the host", name)
	}
	// The text of a link such as /proc/PID/root does not say where it leads.
	var filesystem unix.Statfs_t
	if unix.Fstatfs(fd, &filesystem) == nil && filesystem.Type == unix.PROC_SUPER_MAGIC {
		return unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if *links++; *links > maxLinks {
		return -1, unix.ELOOP
	}
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", target)
	if err != nil {
		return -1, err
	}
	return v.walk(dir, string(target[:n]), links)
}

// lookupOwner reads USER or USER:GROUP. As with chown, USER alone leaves the group.
func lookupOwner(owner string) (*archive.Owner, error) {
	if owner == "" {
		return nil, nil
	}
	userName, groupName, _ := strings.Cut(owner, ":")
	uid, err := lookupID(userName, func(name string) (string, error) {
		u, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return u.Uid, nil
	})
	if err != nil {
		return nil, fmt.Errorf("owner %.200q: the host has no such user", owner)
	}
	gid, err := lookupID(groupName, func(name string) (string, error) {
		g, err := user.LookupGroup(name)
		if err != nil {
			return "", err
		}
		return g.Gid, nil
	})
	if err != nil {
		return nil, fmt.Errorf("owner %.200q: the host has no such group", owner)
	}
	return &archive.Owner{UID: uid, GID: gid}, nil
}

func lookupID(name string, lookup func(string) (string, error)) (int, error) {
	if name == "" {
		return -1, nil
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return int(id), nil
	}
	id, err := lookup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(id)
}
