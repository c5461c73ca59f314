package changeset

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// setAttributes gives e's name in to the attributes of e. The order matters: a
// change of owner clears the setuid bit and the file's capabilities.
func (r *replay) setAttributes(e *entry, to dir) error {
	if err := unix.Fchownat(to.fd(), e.name, int(r.UID(e.stat.Uid)), int(r.GID(e.stat.Gid)), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return os.NewSyscallError("chown", err)
	}
	if e.kind() != unix.S_IFLNK {
		if err := unix.Fchmodat(to.fd(), e.name, e.stat.Mode&0o7777, 0); err != nil {
			return os.NewSyscallError("chmod", err)
		}
		xattrs, err := keptXattrs(e.parent.at(e.name))
		if err != nil {
			return err
		}
		for name, value := range xattrs {
			MapXattr(name, value, r.UID, r.GID)
			if err := unix.Lsetxattr(to.at(e.name), name, value, 0); err != nil {
				return fmt.Errorf("set the attribute %.200q: %w", name, err)
			}
		}
	}
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(to.fd(), e.name, []unix.Timespec{e.stat.Atim, e.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

func clearXattrs(file string) error {
	xattrs, err := keptXattrs(file)
	for name := range xattrs {
		err = cmp.Or(err, os.NewSyscallError("removexattr", unix.Lremovexattr(file, name)))
	}
	return err
}
