package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// Owner is a pair of numeric ids; -1 leaves one as it is.
type Owner struct{ UID, GID int }

// Options says how [Unpack] makes files.
type Options struct {
	// Owner gets every file. Nil leaves them to the caller; the stream's owners never count.
	Owner *Owner
	// KeepSetID keeps files' setuid and setgid bits. Without it, a stream
	// cannot leave a program that runs as its new owner.
	KeepSetID bool
	// Open is os.OpenRoot when nil.
	Open Opener
}

// Unpack writes the stream into the directory dst, which it makes if only that
// last directory is missing. A stream of one file becomes dst itself, unless dst
// is a directory or ends in a slash. Files appear whole or not at all.
func Unpack(r io.Reader, dst string, o Options) error {
	if o.Open == nil {
		o.Open = os.OpenRoot
	}
	u := &unpacker{Options: o, dst: dst, tar: tar.NewReader(bufio.NewReaderSize(r, bufferSize)), buffer: make([]byte, bufferSize)}
	defer u.close()

	h, err := u.next()
	if h == nil {
		return err
	}
	u.root, err = u.Open(dst + "/")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		h, err = u.makeDestination(h)
	} else if err != nil {
		err = failure("write", dst, err)
	}
	for ; h != nil && err == nil; h, err = u.next() {
		if err := u.entry(h); err != nil {
			return failure("write", path.Join(dst, h.Name), err)
		}
	}
	if err != nil {
		return err
	}
	return u.leave("")
}

type unpacker struct {
	Options
	dst    string
	tar    *tar.Reader
	buffer []byte
	root   *os.Root

	// dir is the directory named dirName, where the last entry went.
	dir     *os.Root
	dirName string
	// unfinished holds the directories around the last entry that are kept
	// writable until the stream leaves them, outermost first.
	unfinished []unfinishedDir
}

type unfinishedDir struct {
	name string
	mode fs.FileMode
}

func (u *unpacker) close() {
	for _, root := range []*os.Root{u.dir, u.root} {
		if root != nil {
			_ = root.Close()
		}
	}
}

// next returns the next entry of a kind that is copied, with clean names, or
// nil at the end.
func (u *unpacker) next() (*tar.Header, error) {
	for {
		h, err := u.tar.Next()
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the tar stream: %w", err)
		}
		switch h.Typeflag {
		case tar.TypeLink:
			if h.Linkname, err = clean(h.Linkname); err != nil {
				return nil, err
			}
		case tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink:
		default:
			continue
		}
		if h.Name, err = clean(h.Name); err != nil {
			return nil, err
		}
		if h.Name == "." && h.Typeflag != tar.TypeDir {
			return nil, errors.New("the tar stream holds a file with no name")
		}
		return h, nil
	}
}

// clean drops a leading slash, as tar does.
func clean(name string) (string, error) {
	switch elements := strings.Split(name, "/"); {
	case slices.Contains(elements, ".."):
		return "", fmt.Errorf(`the tar stream names %.200q; ".." is not allowed`, name)
	case len(name) > maxPath+1 || len(elements) > maxDepth+2:
		return "", fmt.Errorf("the tar stream names %.200q, deeper than %d directories or longer than %d bytes", name, maxDepth, maxPath)
	}
	return path.Clean("./" + name), nil
}

// makeDestination handles a dst that is no directory yet, and returns the
// entry to go on with. Whether a first file is the only one, and so takes dst's
// name, shows only once it has been read.
func (u *unpacker) makeDestination(h *tar.Header) (*tar.Header, error) {
	dir, name := split(u.dst)
	parent, err := u.Open(dir)
	if err != nil {
		return nil, failure("write", u.dst, err)
	}
	defer parent.Close()

	first, staged := h.Name, ""
	if h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeLink && !strings.Contains(first, "/") && !namesContents(u.dst) {
		if staged, err = u.stage(parent, h); err != nil {
			return nil, failure("write", u.dst, err)
		}
		defer func() { _ = parent.Remove(staged) }()
		if h, err = u.next(); err != nil {
			return nil, err
		} else if h == nil {
			if err := replace(parent, staged, name); err != nil {
				return nil, failure("write", u.dst, err)
			}
			return nil, nil
		}
	}

	if err = parent.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		err = nil // another copy made it first, or Open is about to say what it is
	} else if err == nil {
		err = u.settleDir(parent, name, 0o755)
	}
	if err == nil {
		u.root, err = u.Open(u.dst + "/")
	}
	if err == nil && staged != "" {
		err = parent.Rename(staged, path.Join(name, first))
	}
	if err != nil {
		return nil, failure("write", u.dst, err)
	}
	return h, nil
}

func (u *unpacker) entry(h *tar.Header) error {
	if err := u.leave(h.Name); err != nil {
		return err
	}
	dir, err := u.enter(path.Dir(h.Name))
	if err != nil {
		return err
	}
	name := path.Base(h.Name)
	if h.Typeflag == tar.TypeDir {
		mode := modeOf(h)
		if mode&0o700 != 0o700 {
			u.unfinished = append(u.unfinished, unfinishedDir{h.Name, mode})
		}
		return u.makeDir(dir, name, mode|0o700)
	}
	staged, err := u.stage(dir, h)
	if err != nil {
		return err
	}
	return replace(dir, staged, name)
}

// enter opens a directory, making it if the stream has not listed it.
func (u *unpacker) enter(name string) (*os.Root, error) {
	if u.dir != nil && name == u.dirName {
		return u.dir, nil
	}
	dir, err := openDir(u.root, name)
	if errors.Is(err, fs.ErrNotExist) && name != "." {
		var parent *os.Root
		if parent, err = u.enter(path.Dir(name)); err != nil {
			return nil, err
		}
		if err = u.makeDir(parent, path.Base(name), 0o755); err != nil {
			return nil, err
		}
		dir, err = openDir(parent, path.Base(name))
	}
	if err != nil {
		return nil, err
	}
	if u.dir != nil {
		_ = u.dir.Close()
	}
	u.dir, u.dirName = dir, name
	return dir, nil
}

// leave gives their modes to the unfinished directories that do not hold the
// entry next; "" leaves them all.
func (u *unpacker) leave(next string) error {
	for len(u.unfinished) > 0 {
		last := u.unfinished[len(u.unfinished)-1]
		if strings.HasPrefix(next, last.name+"/") || last.name == "." && next != "" && next != "." {
			break
		}
		u.unfinished = u.unfinished[:len(u.unfinished)-1]
		if err := u.settleDir(u.root, last.name, last.mode); err != nil {
			return failure("set the mode of", path.Join(u.dst, last.name), err)
		}
	}
	return nil
}
