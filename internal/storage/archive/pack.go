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
	"syscall"
)

var errChanged = errors.New("it changed while it was read")

// Pack writes src to w: a directory's contents if src ends in a slash, else
// the file, link or directory under its own name. Hard links become files, and
// devices, pipes and sockets are left out. What cannot be read is skipped and
// reported once the rest is written.
func Pack(w io.Writer, src string) error { return PackFrom(os.OpenRoot, w, src) }

// PackFrom is [Pack] with the caller's way to open a directory.
func PackFrom(open Opener, w io.Writer, src string) error {
	dir, name := src, "."
	if !namesContents(src) {
		dir, name = split(src)
	}
	root, err := open(dir)
	if err != nil {
		return failure("read", src, err)
	}
	defer root.Close()
	info, err := root.Lstat(name)
	if err != nil {
		return failure("read", src, err)
	}
	if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return failure("read", src, errors.New("not a file, link or directory"))
	}

	buffered := bufio.NewWriterSize(w, bufferSize)
	p := &packer{tar: tar.NewWriter(buffered), base: dir, buffer: make([]byte, bufferSize)}
	if err := p.entry(root, name, info, 0); err != nil {
		return err
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return p.skipped
}

// A packer's methods take a name in the stream, whose last element lies in
// dir. They return only errors that break the stream.
type packer struct {
	tar     *tar.Writer
	base    string
	buffer  []byte
	skipped error // the first
}

func (p *packer) skip(name string, err error) error {
	// A file that went away after it was listed is as good as never listed.
	if p.skipped == nil && !errors.Is(err, fs.ErrNotExist) {
		p.skipped = failure("read", path.Join(p.base, name), err)
	}
	return nil
}

func (p *packer) entry(dir *os.Root, name string, info fs.FileInfo, depth int) error {
	if depth > maxDepth || len(name) > maxPath {
		return p.skip(name, fmt.Errorf("deeper than %d directories or longer than %d bytes", maxDepth, maxPath))
	}
	switch info.Mode().Type() {
	case 0:
		return p.file(dir, name, info)
	case fs.ModeDir:
		return p.directory(dir, name, info, depth)
	case fs.ModeSymlink:
		target, err := dir.Readlink(path.Base(name))
		if err != nil {
			return p.skip(name, err)
		}
		h := header(tar.TypeSymlink, name, info)
		h.Linkname = target
		return p.tar.WriteHeader(h)
	default:
		return nil
	}
}

func (p *packer) file(dir *os.Root, name string, listed fs.FileInfo) error {
	// Without O_NONBLOCK, a pipe put in the file's place would block for good.
	f, err := dir.OpenFile(path.Base(name), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return p.skip(name, err)
	}
	defer f.Close()
	info, err := statSame(f, listed)
	if err != nil {
		return p.skip(name, err)
	}
	h := header(tar.TypeReg, name, info)
	h.Size = info.Size()
	if err := p.tar.WriteHeader(h); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.tar, io.LimitReader(f, h.Size), p.buffer)
	if err == nil && n < h.Size {
		err = errChanged
	}
	if err != nil {
		return failure("copy", path.Join(p.base, name), err)
	}
	return nil
}

func (p *packer) directory(parent *os.Root, name string, listed fs.FileInfo, depth int) error {
	dir, err := openDir(parent, path.Base(name))
	if err != nil {
		return p.skip(name, err)
	}
	defer dir.Close()
	list, err := dir.Open(".")
	if err != nil {
		return p.skip(name, err)
	}
	defer list.Close()
	info, err := statSame(list, listed)
	if err != nil {
		return p.skip(name, err)
	}
	if err := p.tar.WriteHeader(header(tar.TypeDir, name+"/", info)); err != nil {
		return err
	}
	for {
		children, err := list.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return p.skip(name, err)
		}
		for _, child := range children {
			if info, err := dir.Lstat(child); err != nil {
				_ = p.skip(path.Join(name, child), err)
			} else if err := p.entry(dir, path.Join(name, child), info, depth+1); err != nil {
				return err
			}
		}
	}
}

// openDir ends the name in "/." so that the kernel refuses anything but a
// directory; opening a pipe would block.
func openDir(parent *os.Root, name string) (*os.Root, error) { return parent.OpenRoot(name + "/.") }

// statSame catches a link put in a file's place, which os.Root would follow
// to a neighbour of the file.
func statSame(f *os.File, listed fs.FileInfo) (fs.FileInfo, error) {
	info, err := f.Stat()
	if err == nil && (!os.SameFile(info, listed) || info.Mode().Type() != listed.Mode().Type()) {
		err = errChanged
	}
	return info, err
}

// header avoids tar.FileInfoHeader, which looks up owners' names: inside a
// container's root that would load the container's own NSS libraries.
func header(kind byte, name string, info fs.FileInfo) *tar.Header {
	mode := int64(info.Mode().Perm())
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if info.Mode()&flag != 0 {
			mode |= bit
		}
	}
	return &tar.Header{Typeflag: kind, Name: name, Mode: mode, ModTime: info.ModTime(), Format: tar.FormatGNU}
}
