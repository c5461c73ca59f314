package archive

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// attributes are what a file has besides its content. A nil owner and a zero
// time are left as they are.
type attributes struct {
	mode    uint32
	owner   *Owner
	modTime time.Time
}

func (u *unpacker) attributesOf(h *tar.Header) attributes {
	a := attributes{mode: uint32(h.Mode & 0o7777), owner: u.Owner}
	if !u.KeepSetID && h.Typeflag != tar.TypeDir {
		a.mode &^= unix.S_ISUID | unix.S_ISGID
	}
	if a.owner == nil && u.KeepOwners {
		a.owner = &Owner{h.Uid, h.Gid}
	}
	if u.Rules == Cp {
		a.modTime = h.ModTime
	}
	return a
}

// setOwner and setTime act on dir itself, which may be any file, if name is empty.
func (a attributes) setOwner(dir *os.File, name string) error {
	if a.owner == nil {
		return nil
	}
	err := unix.Fchownat(fd(dir), name, a.owner.UID, a.owner.GID, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.EINVAL) {
		return invalid.Errorf("its owner %d:%d is outside the container's range of ids", a.owner.UID, a.owner.GID)
	}
	return err
}

func (a attributes) setTime(dir *os.File, name string) error {
	if a.modTime.IsZero() {
		return nil
	}
	modTime, err := unix.TimeToTimespec(a.modTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(fd(dir), name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modTime}, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}

// set works on the descriptor, since a name could be raced to another file.
// The owner comes before the mode, because chown clears setuid.
func (a attributes) set(f *os.File) error {
	if err := a.setOwner(f, ""); err != nil {
		return err
	}
	if err := a.setTime(f, ""); err != nil {
		return err
	}
	err := unix.Fchmod(fd(f), a.mode)
	if errors.Is(err, unix.EBADF) { // A directory is open with O_PATH.
		err = unix.Fchmodat(fd(f), ".", a.mode, 0)
	}
	return err
}

// dirAttributes are those that a directory gets when the copy ends.
type dirAttributes struct {
	inode inode
	isNew bool
	final attributes
	// original is set if an existing directory was made writable for the copy.
	original *attributes
}

func (u *unpacker) deferAttributes(name string, d *dirAttributes) {
	u.dirs[name] = d
	u.dirOrder = append(u.dirOrder, name)
}

func (u *unpacker) stageDir(name string, h *tar.Header) error {
	dir, err := u.cursor.enter(name)
	if err != nil {
		return err
	}
	a := u.attributesOf(h)
	if d := u.dirs[name]; d != nil {
		if d.isNew || u.Rules == Rsync {
			d.final = a
		}
		// An owner that cannot be given must fail the copy before its commit.
		if d.isNew && u.Chrooted {
			return a.setOwner(dir.File, "")
		}
		return nil
	}
	s, err := statAt(dir.File, "")
	if err != nil {
		return err
	}
	d := &dirAttributes{inode: s.inode(), final: a}
	// A read-only tree can be copied over an earlier copy of itself.
	if s.mode()&0o200 == 0 && (u.Rules == Rsync || a.mode&0o200 == 0) && unix.Fchmodat(fd(dir.File), ".", s.mode()|0o700, 0) == nil {
		d.original = &attributes{mode: s.mode()}
	}
	if u.Rules == Cp {
		if d.original == nil {
			return nil
		}
		d.final = *d.original
	}
	u.deferAttributes(name, d)
	return nil
}

// finishDirs gives directories their final attributes, or else those that they
// had. It goes on after an error, and returns the first.
func (u *unpacker) finishDirs(committed bool) (first error) {
	c := cursor{unpacker: u}
	defer c.close()
	for _, name := range slices.Backward(u.dirOrder) {
		d := u.dirs[name]
		a := d.original
		if committed {
			a = &d.final
		}
		if a == nil {
			continue
		}
		dir, err := c.enter(name)
		if err == nil {
			// Another directory has the name if a concurrent copy made it first.
			if s, _ := statAt(dir.File, ""); s.inode() == d.inode {
				err = a.set(dir.File)
			}
		}
		// Someone else's directory, such as /tmp, stays as it is.
		if err != nil && first == nil && (d.isNew || !errors.Is(err, fs.ErrPermission)) {
			first = u.failure(name, err)
		}
	}
	u.dirOrder = nil
	return first
}
