package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// maxUnsized bounds a file of /proc or /sys, whose size shows only by reading it.
const maxUnsized = 16 << 20

var errChanged = fault.Unavailable.Errorf("it changed while it was read")

// PackOptions say how a tree is read.
type PackOptions struct {
	Rules Rules
	// Archive puts owners and hard links in the stream. Without it, each name
	// of a file is a file of its own.
	Archive bool
	// Rename asks the unpacker for [Options.Rename].
	Rename bool
	Open   Opener `json:"-"`
}

// Pack is [PackWith] by the rules of [Cp].
func Pack(w io.Writer, src string) error { return PackWith(w, src, PackOptions{}) }

// PackWith writes src to w: a directory's contents if src ends in a slash, else
// the file, link or directory under its own name. What cannot be read is
// skipped and reported once the rest is written. After any other error, the
// stream has no end mark.
func PackWith(w io.Writer, src string, o PackOptions) error {
	parent, name := src, "."
	if !namesContents(src) {
		parent, name = split(src)
	}
	dir, err := o.Open.open(parent)
	if err != nil {
		return failure("read", src, err)
	}
	defer dir.Close()
	s, err := statAt(dir, name)
	if err != nil {
		return failure("read", src, err)
	}
	buffered := bufio.NewWriterSize(w, bufferSize)
	p := &packer{PackOptions: o, tar: tar.NewWriter(buffered), base: parent, buffer: make([]byte, bufferSize), firstName: map[inode]string{}}
	if !p.copies(s.kind()) {
		return failure("read", src, invalid.Errorf("not a file, link or directory"))
	}
	if err := p.entry(dir, name, 0); err != nil {
		return err
	}
	if !p.begun {
		return cmp.Or(p.skipped, failure("read", src, errChanged))
	}
	return cmp.Or(p.tar.Close(), buffered.Flush(), p.skipped)
}

// A packer's methods take a name in the stream, whose last element lies in
// dir. They return only errors that break the stream.
type packer struct {
	PackOptions
	tar       *tar.Writer
	base      string
	buffer    []byte
	firstName map[inode]string // of each file that has several
	begun     bool
	skipped   error // the first
}

func (p *packer) copies(kind uint16) bool {
	return kind == unix.S_IFREG || kind == unix.S_IFDIR || kind == unix.S_IFLNK || kind == unix.S_IFIFO && p.Rules == Cp
}

func (p *packer) skip(name string, err error) error {
	// A file that went away after it was listed is as good as never listed.
	if p.skipped == nil && !errors.Is(err, fs.ErrNotExist) {
		p.skipped = failure("read", path.Join(p.base, name), err)
	}
	return nil
}

func (p *packer) entry(dir *os.File, name string, depth int) error {
	if depth > maxDepth || len(name) > maxPath {
		return p.skip(name, errTooDeep)
	}
	s, err := statAt(dir, path.Base(name))
	switch kind := s.kind(); {
	case err != nil:
		return p.skip(name, err)
	case kind == unix.S_IFREG:
		return p.file(dir, name)
	case kind == unix.S_IFDIR:
		return p.directory(dir, name, depth)
	case kind == unix.S_IFLNK:
		target, err := readlinkAt(dir, path.Base(name))
		if err != nil {
			return p.skip(name, err)
		}
		return p.header(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}, &s)
	case p.Rules == Rsync, kind == unix.S_IFSOCK: // A socket means nothing without its listener.
		return nil
	case kind == unix.S_IFIFO:
		return p.header(&tar.Header{Typeflag: tar.TypeFifo, Name: name}, &s)
	case isDevDir(dir): // These belong to the running system, not to the tree.
		return nil
	default:
		return p.skip(name, errDevice)
	}
}

// open opens what was listed as being of the given kind, and checks that it still is.
func open(dir *os.File, name string, kind uint16) (*os.File, *status, error) {
	f, err := openAt(dir, path.Base(name), unix.O_RDONLY)
	if err != nil {
		return nil, nil, err
	}
	s, err := statAt(f, "")
	if err != nil || s.kind() != kind {
		_ = f.Close()
		return nil, nil, cmp.Or(err, errChanged)
	}
	return f, &s, nil
}

func (p *packer) file(dir *os.File, name string) error {
	f, s, err := open(dir, name, unix.S_IFREG)
	if err != nil {
		return p.skip(name, err)
	}
	defer f.Close()
	if first, seen := p.firstName[s.inode()]; seen {
		return p.header(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}, s)
	}
	content, size := io.Reader(f), int64(s.Size)
	if s.Blocks == 0 && size <= int64(os.Getpagesize()) {
		// The kernel's own files claim to be empty, or one page long.
		data, err := io.ReadAll(io.LimitReader(f, maxUnsized))
		if err != nil || len(data) == maxUnsized {
			return p.skip(name, cmp.Or(err, errChanged))
		}
		content, size = bytes.NewReader(data), int64(len(data))
	}
	if p.Archive && s.Nlink > 1 {
		p.firstName[s.inode()] = name
	}
	if err := p.header(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size}, s); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.tar, io.LimitReader(content, size), p.buffer)
	if err != nil || n < size {
		return failure("copy", path.Join(p.base, name), cmp.Or(err, errChanged))
	}
	return nil
}

func (p *packer) directory(parent *os.File, name string, depth int) error {
	dir, s, err := open(parent, name, unix.S_IFDIR)
	if err != nil {
		return p.skip(name, err)
	}
	defer dir.Close()
	if err := p.header(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/"}, s); err != nil {
		return err
	}
	if depth > 0 && s.isMountPoint() && onKernelFS(dir) {
		return nil
	}
	var broken error
	err = eachChild(dir, ".", func(dir *os.File, child string) error {
		// What another copy has staged is incomplete. If it is this copy's, as it
		// can be through a bind mount, packing it would never end.
		if !isStaged(child) {
			broken = p.entry(dir, path.Join(name, child), depth+1)
		}
		return broken
	})
	if err != nil && broken == nil {
		return p.skip(name, err)
	}
	return broken
}

// header completes h and writes it. It avoids tar.FileInfoHeader, which looks
// up owners' names: in a container's root that would load its NSS libraries.
func (p *packer) header(h *tar.Header, s *status) error {
	// Of tar's formats only PAX keeps fractions of a second, which make compares.
	h.Format, h.Mode, h.ModTime = tar.FormatPAX, int64(s.mode()), time.Unix(s.Mtime.Sec, int64(s.Mtime.Nsec))
	if p.Archive {
		h.Uid, h.Gid = int(s.Uid), int(s.Gid)
	}
	if p.Rename && !p.begun {
		h.PAXRecords = map[string]string{renameRecord: "1"}
	}
	p.begun = true
	return p.tar.WriteHeader(h)
}
