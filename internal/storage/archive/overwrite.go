package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// mustOverwrite reports whether an existing file can change only by being
// written in place: it is a mount point, or its directory cannot be written.
func (u *unpacker) mustOverwrite(dir directory, existing *status, h *tar.Header) bool {
	if existing.kind() != unix.S_IFREG || h.Typeflag != tar.TypeReg {
		return false
	}
	return existing.isMountPoint() || u.Rules == Cp && unix.Faccessat2(fd(dir.File), ".", unix.W_OK, unix.AT_EACCESS) != nil
}

// stageOverwrite keeps the entry's content in a file without a name, so that
// the existing file is not touched until all of it has arrived.
func (u *unpacker) stageOverwrite(dir directory, c *change, h *tar.Header) (err error) {
	u.addChange(c)
	if c.target, err = openAt(dir.File, path.Base(c.name), unix.O_WRONLY); err != nil {
		return err
	}
	if c.content, err = openAt(dir.File, c.staged, createFlags); err == nil {
		err = unix.Unlinkat(fd(dir.File), c.staged, 0)
	} else if c.content, err = os.CreateTemp("", stagedPrefix); err == nil {
		err = os.Remove(c.content.Name())
	}
	if err != nil {
		return err
	}
	if err := u.writeContent(c.content, u.stream, h.Size); err != nil {
		return err
	}
	if err := u.charge(c.target, int(h.Size)); err != nil {
		return err
	}
	// With the space reserved, a full disk cannot leave the file half written.
	if err := unix.Fallocate(fd(c.target), unix.FALLOC_FL_KEEP_SIZE, 0, h.Size); isFull(err) {
		return err
	}
	c.modTime, c.complete = u.attributesOf(h).modTime, true
	return nil
}

// overwrite keeps the file's owner and mode, as cp does.
func (c *change) overwrite() error {
	size, err := io.Copy(c.target, c.content)
	if err == nil {
		err = c.target.Truncate(size)
	}
	if err != nil {
		return err
	}
	if err = (attributes{modTime: c.modTime}).setTime(c.target, ""); errors.Is(err, unix.EPERM) {
		err = nil // Only its owner may set a file's time.
	}
	return cmp.Or(err, c.target.Close())
}
