package archive

import (
	"crypto/rand"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const stagedPrefix = ".warden-"

// isStaged recognizes a hidden name: the prefix, and then a text of [rand.Text].
func isStaged(name string) bool {
	random, ok := strings.CutPrefix(name, stagedPrefix)
	return ok && len(random) >= 26 && strings.Trim(random, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// A change is a file or a whole new directory that waits, in a directory that
// existed before, to take its name.
type change struct {
	name   string
	staged string // its hidden name in the same directory
	isDir  bool
	// replaces says that a file had the name when the change was staged.
	replaces bool
	// complete says that all of a file has arrived, and done that it has its name.
	complete, done bool

	// content is set for a file that does not have its hidden name yet.
	content *os.File
	// target is set if content is to be written into that file, with modTime.
	target  *os.File
	modTime time.Time
}

func (u *unpacker) addChange(c *change) *change {
	c.staged = stagedPrefix + rand.Text()
	u.changes, u.pending[c.name] = append(u.changes, c), c
	return c
}

func (c *change) close() {
	// Close accepts nil.
	_, _ = c.content.Close(), c.target.Close()
	c.content = nil
}

// link gives a file that has no name its hidden one.
func (c *change) link(dir *os.File) error {
	if c.content == nil {
		return nil
	}
	defer c.close()
	return unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd(c.content)), fd(dir), c.staged, unix.AT_SYMLINK_FOLLOW)
}

func (u *unpacker) commit() error {
	if _, err := u.apply(func(*change) bool { return true }); err != nil {
		return err
	}
	return u.finishDirs(true)
}

// apply commits the changes that are selected, and counts them.
func (u *unpacker) apply(selected func(*change) bool) (count int, err error) {
	walk := cursor{unpacker: u}
	defer walk.close()
	for _, c := range u.changes {
		if c.done || !selected(c) {
			continue
		}
		dir, err := walk.enter(path.Dir(c.name))
		if err == nil {
			err = u.applyIn(dir.File, c)
		}
		if err != nil {
			return count, u.failure(c.name, err)
		}
		c.close()
		c.done = true
		count++
	}
	return count, nil
}

func (u *unpacker) applyIn(dir *os.File, c *change) error {
	if c.target != nil {
		return c.overwrite()
	}
	if err := c.link(dir); err != nil {
		return err
	}
	return u.move(dir, c.staged, dir, path.Base(c.name))
}

// move renames a file or a directory over whatever has the new name.
func (u *unpacker) move(from *os.File, old string, to *os.File, name string) error {
	rename := func() error { return unix.Renameat(fd(from), old, fd(to), name) }
	err := rename()
	switch {
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return u.merge(from, old, to, name)
	case u.Rules == Cp:
		return err
	case errors.Is(err, unix.EISDIR):
		err = unix.Unlinkat(fd(to), name, unix.AT_REMOVEDIR)
	case errors.Is(err, unix.ENOTDIR):
		err = unix.Unlinkat(fd(to), name, 0)
	default:
		return err
	}
	if err != nil {
		return err
	}
	return rename()
}

// merge empties a staged directory into one that appeared meanwhile, by a
// concurrent copy or under a second name such as /lib is for /usr/lib.
func (u *unpacker) merge(from *os.File, old string, to *os.File, name string) error {
	target, err := openDirAt(to, name)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := eachChild(from, old, func(dir *os.File, child string) error { return u.move(dir, child, target, child) }); err != nil {
		return err
	}
	return unix.Unlinkat(fd(from), old, unix.AT_REMOVEDIR)
}

// rollBack removes what is staged. It can do no more than try.
func (u *unpacker) rollBack() {
	walk := cursor{unpacker: u}
	defer walk.close()
	// What is pending must not hide the directories that hold staged files.
	clear(u.pending)
	for _, c := range u.changes {
		if dir, err := walk.enter(path.Dir(c.name)); err == nil && !c.done {
			_ = removeAll(dir.File, c.staged)
		}
	}
	_ = u.finishDirs(false)
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// withRoom runs a call that needs disk space. Staged files take space beside
// those that they replace, so if the disk cannot hold both, the replacements
// that are complete are committed early and the call is tried again.
func (u *unpacker) withRoom(call func() error) error {
	err := call()
	if !isFull(err) {
		return err
	}
	if count, _ := u.apply(func(c *change) bool { return c.replaces && c.complete }); count == 0 {
		return err
	}
	return call()
}
