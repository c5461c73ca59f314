package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/confine"
)

var errOverFile = invalid.Errorf("a directory cannot replace a file")

// A directory is an open directory of the destination.
type directory struct {
	*os.File
	name string
	// isNew says that it is staged, or within one that is. All that it holds
	// came from this stream, and nobody sees it yet.
	isNew bool
}

// A cursor walks the destination as it will be once the staged changes are
// committed. It keeps the way to its directory open, since the next entry is
// usually close by.
type cursor struct {
	*unpacker
	creates bool // the directories that are missing
	way     []directory
}

func (c *cursor) close() { c.truncate(0) }

func (c *cursor) truncate(depth int) {
	for _, dir := range c.way[depth:] {
		_ = dir.Close()
	}
	c.way = c.way[:depth]
}

// enter returns a directory that stays open until the next call.
func (c *cursor) enter(name string) (directory, error) {
	dir := directory{File: c.root, name: "."}
	if name == "." {
		return dir, nil
	}
	for depth, element := range strings.Split(name, "/") {
		if depth == len(c.way) || path.Base(c.way[depth].name) != element {
			c.truncate(depth)
			child, err := c.step(dir, element)
			if err != nil {
				return directory{}, err
			}
			c.way = append(c.way, child)
		}
		dir = c.way[depth]
	}
	return dir, nil
}

func (c *cursor) step(parent directory, element string) (child directory, err error) {
	child = directory{name: path.Join(parent.name, element), isNew: parent.isNew}
	if change := c.pending[child.name]; change != nil && !change.done {
		if !change.isDir {
			return child, errOverFile
		}
		child.File, err = openDirAt(parent.File, change.staged)
		child.isNew = true
		return child, err
	}
	child.File, err = openDirAt(parent.File, element)
	switch {
	case errors.Is(err, fs.ErrNotExist) && c.creates:
		return c.makeDir(parent, element)
	case !errors.Is(err, unix.ENOTDIR):
		return child, err
	case parent.isNew: // A link that the stream made is never followed.
		return child, errOverFile
	case c.Rules == Cp:
		child.File, err = c.follow(parent, element)
		return child, err
	case !c.creates:
		return child, err
	}
	if s, err := statAt(parent.File, element); err != nil {
		return child, err
	} else if err := checkRemovable(parent.File, &s); err != nil {
		return child, err
	}
	return c.makeDir(parent, element)
}

// follow opens the directory that a link in the destination leads to, such as
// /bin for /usr/bin. On the host the link may have come from an earlier copy,
// so it must stay within the destination. In a container it may lead anywhere,
// unless it is another user's and so could misdirect root.
func (c *cursor) follow(parent directory, element string) (dir *os.File, err error) {
	s, err := statAt(parent.File, element)
	if err != nil {
		return nil, err
	}
	if c.Chrooted && (s.Uid == 0 || int(s.Uid) == os.Geteuid()) {
		dir, err = openFollowing(parent.File, element, unix.O_PATH|unix.O_DIRECTORY)
	} else {
		dir, err = confine.DirBeneath(c.root, path.Join(parent.name, element))
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, fs.ErrNotExist) {
		err = errOverFile
	}
	return dir, err
}

func (c *cursor) makeDir(parent directory, element string) (dir directory, err error) {
	dir = directory{name: path.Join(parent.name, element), isNew: true}
	if !parent.isNew {
		element = c.addChange(&change{name: dir.name, isDir: true}).staged
	}
	if err := c.create(parent, func() error { return unix.Mkdirat(fd(parent.File), element, 0o700) }); err != nil {
		return dir, err
	}
	if dir.File, err = openDirAt(parent.File, element); err != nil {
		return dir, err
	}
	s, err := statAt(dir.File, "")
	if err != nil {
		_ = dir.Close()
		return dir, err
	}
	// These stand unless the stream has an entry for the directory.
	c.deferAttributes(dir.name, &dirAttributes{inode: s.inode(), isNew: true, final: attributes{mode: 0o755, owner: c.Owner}})
	return dir, nil
}
