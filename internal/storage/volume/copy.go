package volume

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
)

type inode struct{ device, number uint64 }

// A copier copies a tree of a container's root into a volume, as "cp -a" would,
// and gives each file the owner under which a volume stores it. It follows no link.
type copier struct {
	ids idmap.Map
	top *os.File
	// linked holds the first copy of each file that has several names.
	linked  map[inode]string
	entries int
}

func (c *copier) stored(host uint32) int { return int(c.ids.InVolume(host)) }

// copyDir copies the entries and attributes of from into to, which is at dir beneath the top.
func (c *copier) copyDir(ctx context.Context, from, to *os.File, dir string) error {
	names, err := from.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		c.entries++
		if err := c.copyEntry(ctx, int(from.Fd()), int(to.Fd()), path.Join(dir, name)); err != nil {
			if _, named := errors.AsType[*os.PathError](err); !named {
				err = &os.PathError{Op: "copy", Path: path.Join(dir, name), Err: err}
			}
			return err
		}
	}
	return c.copyAttributes(from, to)
}

func (c *copier) copyEntry(ctx context.Context, from, to int, relative string) error {
	name := path.Base(relative)
	var stat unix.Stat_t
	if err := unix.Fstatat(from, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	kind := stat.Mode & unix.S_IFMT
	if id := (inode{stat.Dev, stat.Ino}); kind == unix.S_IFREG && stat.Nlink > 1 {
		if first, seen := c.linked[id]; seen {
			return unix.Linkat(int(c.top.Fd()), first, to, name, 0)
		}
		c.linked[id] = relative
	}
	switch kind {
	case unix.S_IFDIR:
		if err := unix.Mkdirat(to, name, 0o700); err != nil {
			return err
		}
		return withPair(from, to, relative, unix.O_DIRECTORY, func(from, to *os.File) error { return c.copyDir(ctx, from, to, relative) })
	case unix.S_IFREG:
		return withPair(from, to, relative, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(from, to *os.File) error {
			return errors.Join(copyData(from, to, stat.Size), c.copyAttributes(from, to))
		})
	case unix.S_IFIFO:
		if err := unix.Mkfifoat(to, name, 0o600); err != nil {
			return err
		}
		return withPair(from, to, relative, unix.O_NONBLOCK, c.copyAttributes)
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(from, name, target)
		if err != nil {
			return err
		}
		return errors.Join(unix.Symlinkat(string(target[:n]), to, name),
			unix.Fchownat(to, name, c.stored(stat.Uid), c.stored(stat.Gid), unix.AT_SYMLINK_NOFOLLOW),
			unix.UtimesNanoAt(to, name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
	}
	return nil // Devices and sockets would not work in a volume.
}

// withPair opens an entry in both directories, the copy with the given flags.
func withPair(from, to int, relative string, flags int, use func(from, to *os.File) error) error {
	var pair [2]*os.File
	for i, side := range []struct{ dir, flags int }{{from, unix.O_NONBLOCK}, {to, flags}} {
		fd, err := unix.Openat(side.dir, path.Base(relative), side.flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		pair[i] = os.NewFile(uintptr(fd), relative)
		defer func() { _ = pair[i].Close() }()
	}
	return use(pair[0], pair[1])
}

// copyData keeps holes, so that a small image cannot make a huge volume.
func copyData(from, to *os.File, size int64) error {
	for offset := int64(0); offset < size; {
		start, err := from.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		if offset, err = from.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, offset-start)); err != nil {
			return err
		}
	}
	return to.Truncate(size)
}

// copyAttributes sets the owner before the mode, because chown clears setuid.
func (c *copier) copyAttributes(from, to *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &stat); err != nil {
		return err
	}
	return errors.Join(
		to.Chown(c.stored(stat.Uid), c.stored(stat.Gid)),
		c.copyXattrs(int(from.Fd()), int(to.Fd())),
		unix.Fchmod(int(to.Fd()), stat.Mode&0o7777),
		unix.UtimesNanoAt(int(to.Fd()), "", []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_EMPTY_PATH))
}

// copyXattrs copies ACLs and users' attributes. Capabilities do nothing in a volume.
func (c *copier) copyXattrs(from, to int) error {
	const maxXattr = 64 << 10
	if size, err := unix.Flistxattr(from, nil); err != nil || size == 0 {
		return err
	}
	buffer := make([]byte, maxXattr)
	size, err := unix.Flistxattr(from, buffer)
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		isACL := strings.HasPrefix(name, "system.posix_acl_")
		if !isACL && !strings.HasPrefix(name, "user.") {
			continue
		}
		size, err := unix.Fgetxattr(from, name, buffer)
		if err == nil {
			if isACL {
				c.mapACL(buffer[:size])
			}
			err = unix.Fsetxattr(to, name, buffer[:size], 0)
		}
		if err != nil {
			return fmt.Errorf("attribute %q: %w", name, err)
		}
	}
	return nil
}

// mapACL rewrites the ids in an ACL, as linux/posix_acl_xattr.h lays it out.
func (c *copier) mapACL(acl []byte) {
	const header, entry, namedUser, namedGroup = 4, 8, 0x02, 0x08
	for at := header; at+entry <= len(acl); at += entry {
		if tag := binary.LittleEndian.Uint16(acl[at:]); tag == namedUser || tag == namedGroup {
			id := acl[at+4:]
			binary.LittleEndian.PutUint32(id, c.ids.InVolume(binary.LittleEndian.Uint32(id)))
		}
	}
}
