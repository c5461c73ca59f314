package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// A large file is staged without a name where the filesystem allows, so that
// not even SIGKILL leaves it behind. Each holds a descriptor until the commit.
const minUnnamedSize, maxUnnamed = 1 << 20, 64

var (
	errOverDirectory = invalid.Errorf("a file cannot replace a directory")
	errOverDevice    = invalid.Errorf("a device is not replaced")
	errOverMount     = fault.WrongState.Errorf("a mount point is not replaced")
)

// stageFile stages any entry but a directory.
func (u *unpacker) stageFile(name string, h *tar.Header) error {
	dir, err := u.cursor.enter(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	if dir.isNew {
		err := u.makeFile(dir, base, h)
		if errors.Is(err, fs.ErrExist) { // The stream has the name twice, and the later wins.
			if err = unix.Unlinkat(fd(dir.File), base, 0); err == nil {
				err = u.makeFile(dir, base, h)
			}
		}
		return err
	}
	if earlier := u.pending[name]; earlier != nil && earlier.isDir {
		return errOverDirectory
	}
	existing, err := statAt(dir.File, base)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c := &change{name: name, replaces: err == nil}
	if c.replaces {
		if u.mustOverwrite(dir, &existing, h) {
			return u.stageOverwrite(dir, c, h)
		}
		if err := u.checkReplaceable(dir, base, &existing, h); err != nil {
			return err
		}
	}
	u.addChange(c)
	if h.Size >= minUnnamedSize && h.Typeflag == tar.TypeReg && u.unnamed < maxUnnamed && !u.Chrooted {
		c.content, _ = openAt(dir.File, ".", unix.O_WRONLY|unix.O_TMPFILE) // If it cannot be, it gets a name.
	}
	if c.content != nil {
		u.unnamed++
		err = u.fill(c.content, h)
	} else {
		err = u.makeFile(dir, c.staged, h)
	}
	c.complete = err == nil
	return err
}

// checkRemovable guards what no rules may take away. The kernel refuses to
// remove only the mount points of the caller's own namespace, and detaches the
// mounts of any other, such as a container's.
func checkRemovable(dir *os.File, s *status) error {
	switch s.kind() {
	case unix.S_IFCHR, unix.S_IFBLK:
		return errOverDevice
	case unix.S_IFLNK: // Those in /dev, such as stdout, stand for devices.
		if isDevDir(dir) {
			return errOverDevice
		}
	}
	if s.isMountPoint() {
		return errOverMount
	}
	return nil
}

// checkReplaceable finds before the commit what would fail it, or do harm.
func (u *unpacker) checkReplaceable(dir directory, base string, s *status, h *tar.Header) error {
	if err := checkRemovable(dir.File, s); err != nil {
		return err
	}
	switch {
	case s.kind() == unix.S_IFDIR && u.Rules == Cp:
		return errOverDirectory
	case s.kind() == unix.S_IFDIR:
		return eachChild(dir.File, base, func(*os.File, string) error { return unix.ENOTEMPTY })
	case s.kind() == unix.S_IFLNK && u.Rules == Cp && h.Typeflag != tar.TypeSymlink:
		if target, err := openFollowing(dir.File, base, unix.O_PATH|unix.O_DIRECTORY); err == nil {
			_ = target.Close()
			return errOverDirectory
		}
	}
	// In a sticky directory, such as /tmp, only owners and root replace files.
	if uid := uint32(os.Geteuid()); uid != 0 && uid != s.Uid {
		if parent, _ := statAt(dir.File, ""); parent.mode()&unix.S_ISVTX != 0 && parent.Uid != uid {
			return unix.EPERM
		}
	}
	return nil
}

// makeFile makes the entry in dir under the given name.
func (u *unpacker) makeFile(dir directory, name string, h *tar.Header) error {
	switch h.Typeflag {
	case tar.TypeLink:
		return u.makeHardLink(dir, name, u.place(h.Linkname))
	case tar.TypeSymlink:
		if err := u.create(dir, func() error { return unix.Symlinkat(h.Linkname, fd(dir.File), name) }); err != nil {
			return err
		}
		a := u.attributesOf(h)
		return cmp.Or(a.setOwner(dir.File, name), a.setTime(dir.File, name))
	case tar.TypeFifo:
		if err := u.create(dir, func() error { return unix.Mkfifoat(fd(dir.File), name, 0o600) }); err != nil {
			return err
		}
		pipe, _, err := open(dir.File, name, unix.S_IFIFO)
		if err != nil {
			return err
		}
		return cmp.Or(u.attributesOf(h).set(pipe), pipe.Close())
	}
	var f *os.File
	if err := u.create(dir, func() (err error) { f, err = openAt(dir.File, name, createFlags); return err }); err != nil {
		return err
	}
	return cmp.Or(u.fill(f, h), f.Close())
}

func (u *unpacker) fill(f *os.File, h *tar.Header) error {
	if err := u.writeContent(f, u.stream, h.Size); err != nil {
		return err
	}
	return u.attributesOf(h).set(f)
}

// makeHardLink links only to a file that came in the same stream.
func (u *unpacker) makeHardLink(dir directory, name, target string) error {
	c := cursor{unpacker: u}
	defer c.close()
	from, err := c.enter(path.Dir(target))
	if err != nil {
		return err
	}
	original := path.Base(target)
	switch change := u.pending[target]; {
	case from.isNew:
	case change == nil || !change.complete:
		return invalid.Errorf("a hard link to %.200q, which is not an earlier file of the stream", target)
	case change.target != nil:
		return invalid.Errorf("a hard link to %.200q, which is written in place", target)
	case !change.done:
		if err := change.link(from.File); err != nil {
			return err
		}
		original = change.staged
	}
	return u.create(dir, func() error { return unix.Linkat(fd(from.File), original, fd(dir.File), name, 0) })
}
