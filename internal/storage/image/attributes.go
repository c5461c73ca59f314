package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/changeset"
)

const capabilityXattr = "security.capability"

// setAttributes requires that the file is of the header's type. The order
// matters: a change of owner clears the setuid bit and the file's capabilities.
func setAttributes(file string, h *tar.Header) error {
	if err := os.Lchown(file, mappable(h.Uid), mappable(h.Gid)); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(file, uint32(h.Mode&0o7777)); err != nil {
			return os.NewSyscallError("chmod", err)
		}
		if err := setXattrs(file, h); err != nil {
			return err
		}
	}
	modified, err := unix.TimeToTimespec(h.ModTime)
	if err != nil {
		return err
	}
	return setTimes(file, modified, modified)
}

// mappable gives nobody the files of an id that no container has, which could
// otherwise be neither changed nor deleted inside.
func mappable(id int) int {
	if id < 0 || id >= idmap.BlockSize {
		return idmap.Nobody
	}
	return id
}

// setXattrs leaves the file with the header's extended attributes alone. It may
// have others from a lower layer, or from its directory's default ACL.
func setXattrs(file string, h *tar.Header) error {
	size, err := unix.Llistxattr(file, nil)
	names := make([]byte, max(size, 0))
	if size > 0 {
		_, err = unix.Llistxattr(file, names)
	}
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return os.NewSyscallError("listxattr", err)
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if !changeset.KeepsXattr(name) {
			continue
		}
		if err := unix.Lremovexattr(file, name); err != nil {
			return fmt.Errorf("remove the attribute %.200q: %w", name, err)
		}
	}
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		if !ok || !changeset.KeepsXattr(name) {
			continue
		}
		// A FIFO takes no user attributes, and some filesystems take none at all.
		if err := unix.Lsetxattr(file, name, withMappableIDs(name, []byte(value)), 0); err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set the attribute %.200q: %w", name, err)
		}
	}
	return nil
}

// withMappableIDs rewrites the ids in an attribute that no container has.
// Overlayfs could not copy the attribute, so the file could never be changed.
func withMappableIDs(name string, value []byte) []byte {
	mapping := func(id uint32) uint32 { return uint32(mappable(int(id))) }
	if name == capabilityXattr {
		mapping = func(uint32) uint32 { return 0 } // It names the root user of whoever built the image.
	}
	changeset.MapXattr(name, value, mapping, mapping)
	return value
}

// keepingTimes restores a directory's times after a change to its entries.
func keepingTimes(dir string, change func() error) error {
	dir += "/." // The tree's root is named by a link in /proc.
	var before unix.Stat_t
	if err := unix.Lstat(dir, &before); err != nil {
		return os.NewSyscallError("lstat", err)
	}
	return cmp.Or(change(), setTimes(dir, before.Atim, before.Mtim))
}

func setTimes(file string, accessed, modified unix.Timespec) error {
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{accessed, modified}, unix.AT_SYMLINK_NOFOLLOW))
}
