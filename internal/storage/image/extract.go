package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

const (
	maxLayerBytes   = 64 << 30
	maxLayerEntries = 4_000_000
)

// An extractor applies one layer to a tree that holds the layers beneath it.
//
// It resolves the links in an entry's directory as if the tree were the root,
// and never follows a link in the entry's own place, so no layer can write
// outside. Nothing else changes the tree meanwhile, so a resolved path stays safe.
type extractor struct {
	ctx    context.Context
	root   string
	buffer []byte
	// written holds the paths that this layer has made, and their parents. They
	// are hashed because a layer may have millions.
	written map[uint64]bool
	seed    maphash.Seed
	// devices holds the paths of the device nodes that were left out.
	devices map[string]bool
	// lowerLinks lists the names of lower files that have several, by inode. It
	// is nil until a layer needs it, which few do.
	lowerLinks map[uint64][]string
}

func newExtractor(ctx context.Context, root *os.File) *extractor {
	return &extractor{
		ctx: ctx, root: fmt.Sprintf("/proc/self/fd/%d", root.Fd()), buffer: make([]byte, 128<<10),
		written: map[uint64]bool{}, seed: maphash.MakeSeed(), devices: map[string]bool{},
	}
}

// extract applies a layer's tar stream, which it reads to the very end, to the
// tree at root. It returns the size of the layer's files.
func extract(ctx context.Context, stream io.Reader, root *os.File) (size uint64, err error) {
	e := newExtractor(ctx, root)
	buffered := bufio.NewReaderSize(contextReader{ctx, stream}, len(e.buffer))
	entries := tar.NewReader(buffered)
	for count := 0; ; count++ {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(buffered, maxLayerBytes))
			return size, err
		} else if err != nil {
			return 0, err
		}
		if size += uint64(h.Size); size > maxLayerBytes || count == maxLayerEntries {
			return 0, fmt.Errorf("it has more than %d GiB or %d files", maxLayerBytes>>30, maxLayerEntries)
		}
		// The holes of a sparse entry are read without touching the stream.
		if err := cmp.Or(ctx.Err(), e.apply(h, contextReader{ctx, entries})); err != nil {
			if failed, ok := errors.AsType[*fs.PathError](err); ok && strings.HasPrefix(failed.Path, e.root) {
				err = os.NewSyscallError(failed.Op, failed.Err) // Its path would mean nothing to a user.
			}
			return 0, fmt.Errorf("unpack %.200q: %w", h.Name, err)
		}
	}
}

func (e *extractor) apply(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, base, err := split(h.Name)
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(base, whiteoutPrefix):
		return e.whiteOut(dir, base)
	case base == "" && h.Typeflag != tar.TypeDir:
		return errors.New("the root must be a directory")
	case base == "":
		return nil // A container's root has the attributes of its writable layer.
	}
	if dir, err = securejoin.SecureJoin(e.root, dir); err != nil {
		return err
	}
	if err := e.makeParent(dir, h); err != nil {
		return err
	}
	target := path.Join(dir, base)
	for p := target; p != e.root && !e.wrote(p); p = path.Dir(p) {
		e.written[maphash.String(e.seed, p)] = true
	}
	return keepingTimes(dir, func() error { return e.create(target, h, content) })
}

func (e *extractor) wrote(p string) bool { return e.written[maphash.String(e.seed, p)] }

// split cuts an entry's name into its directory and its last element, which is
// empty for the root.
func split(name string) (dir, base string, err error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", "", errors.New(`".." is not allowed`)
	}
	dir, base = path.Split(path.Clean("/" + name))
	return dir, base, nil
}

// makeParent makes a directory that the entry h implies, unless it exists.
func (e *extractor) makeParent(dir string, h *tar.Header) error {
	if dir == e.root || isDir(dir) {
		return nil
	}
	if err := e.makeParent(path.Dir(dir), h); err != nil {
		return err
	}
	return keepingTimes(path.Dir(dir), func() error {
		return e.create(dir, &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: h.ModTime}, nil)
	})
}

// create puts the entry h in the place of whatever is at target. Only a
// directory that meets a directory keeps what that holds.
func (e *extractor) create(target string, h *tar.Header, content io.Reader) error {
	switch {
	case h.Typeflag == tar.TypeLink:
		return e.link(target, h.Linkname)
	case h.Typeflag == tar.TypeDir && isDir(target):
		return setAttributes(target, h)
	}
	err := e.remove(target)
	if err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		err = os.Mkdir(target, 0o700)
	case tar.TypeSymlink:
		err = os.NewSyscallError("symlink", unix.Symlink(h.Linkname, target))
	case tar.TypeFifo:
		err = os.NewSyscallError("mkfifo", unix.Mkfifo(target, 0o600))
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		err = writeSparse(target, content, e.buffer)
	case tar.TypeChar, tar.TypeBlock:
		e.devices[target] = true // A container gets its devices from the server.
		return nil
	default:
		err = fmt.Errorf("its type, %q, is unknown", h.Typeflag)
	}
	if err != nil {
		return err
	}
	return setAttributes(target, h)
}

func (e *extractor) remove(target string) error {
	delete(e.devices, target)
	if err := unix.Unlink(target); err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return os.RemoveAll(target)
}

func isDir(p string) bool {
	info, err := os.Lstat(p)
	return err == nil && info.IsDir()
}

// A contextReader fails once its context has ended.
type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(b []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(b)
}
