package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
)

const (
	maxLayerBytes   = 64 << 30
	maxLayerEntries = 4_000_000

	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// An extractor writes one layer. It reaches each entry's directory by
// RESOLVE_IN_ROOT and never follows a link in an entry's own place, so no
// layer can write outside root. Nothing else changes the tree meanwhile.
type extractor struct {
	root   int
	facts  layerFacts
	buffer []byte
}

// extract makes dir from a layer's tar stream, which it reads to the very end.
func extract(stream io.Reader, dir string) (layerFacts, error) {
	if err := cmp.Or(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return layerFacts{}, err
	}
	root, err := os.Open(dir)
	if err != nil {
		return layerFacts{}, err
	}
	defer root.Close()
	e := &extractor{root: int(root.Fd()), buffer: make([]byte, 128<<10)}

	buffered := bufio.NewReaderSize(stream, len(e.buffer))
	entries := tar.NewReader(buffered)
	for count := 0; ; count++ {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(buffered, maxLayerBytes))
			return e.facts, err
		} else if err != nil {
			return e.facts, err
		}
		if e.facts.Size += uint64(h.Size); e.facts.Size > maxLayerBytes || count == maxLayerEntries {
			return e.facts, fmt.Errorf("it passes %d GiB or %d files", maxLayerBytes>>30, maxLayerEntries)
		}
		if err := e.entry(h, entries); err != nil {
			return e.facts, fmt.Errorf("unpack %.200q: %w", h.Name, err)
		}
	}
}

// locate opens the directory of the named entry, making it if need be.
func (e *extractor) locate(name string) (dir int, base string, err error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return -1, "", errors.New(`".." is not allowed`)
	}
	name = path.Clean("./" + name)
	dir, err = e.openDir(path.Dir(name))
	return dir, path.Base(name), err
}

func (e *extractor) openDir(name string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(e.root, name, how)
	// A rename anywhere on the host makes the kernel doubt a ".." in a link.
	for try := 0; errors.Is(err, unix.EAGAIN) && try < 1000; try++ {
		fd, err = unix.Openat2(e.root, name, how)
	}
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) || name == "." {
		return fd, err
	}
	parent, err := e.openDir(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := e.create(parent, path.Base(name), &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Now()}, nil); err != nil {
		return -1, err
	}
	return unix.Openat2(e.root, name, how)
}

func (e *extractor) entry(h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo:
	default:
		return nil // a container gets its devices from the server
	}
	dir, base, err := e.locate(h.Name)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case base == opaqueMarker && path.Dir(path.Clean("./"+h.Name)) == ".":
		e.facts.Opaque = true
		return nil
	case base == opaqueMarker:
		return markOpaque(dir, ".")
	case isWhiteout:
		return whiteOut(dir, hidden)
	case base == "." && h.Typeflag != tar.TypeDir:
		return errors.New("the root must be a directory")
	default:
		return e.create(dir, base, h, content)
	}
}

func (e *extractor) create(dir int, name string, h *tar.Header, content io.Reader) error {
	var old unix.Stat_t
	exists := unix.Fstatat(dir, name, &old, unix.AT_SYMLINK_NOFOLLOW) == nil
	if exists && h.Typeflag == tar.TypeDir && old.Mode&unix.S_IFMT == unix.S_IFDIR {
		return setAttributes(dir, name, h)
	}
	if exists {
		if err := os.RemoveAll(at(dir, name)); err != nil {
			return err
		}
	}
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		// What it replaces hid the lower layers' directory, and so must it.
		if err = unix.Mkdirat(dir, name, 0o700); err == nil && exists {
			err = markOpaque(dir, name)
		}
	case tar.TypeSymlink:
		err = unix.Symlinkat(h.Linkname, dir, name)
	case tar.TypeFifo:
		err = unix.Mkfifoat(dir, name, 0o600)
	case tar.TypeLink:
		return e.link(dir, name, h.Linkname)
	default:
		err = e.writeFile(dir, name, content)
	}
	if err != nil {
		return err
	}
	return setAttributes(dir, name, h)
}

func (e *extractor) writeFile(dir int, name string, content io.Reader) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, e.buffer) // ReadFrom would allocate its own
	return cmp.Or(err, f.Close())
}

func (e *extractor) link(dir int, name, target string) error {
	targetDir, targetName, err := e.locate(target)
	if err == nil {
		defer unix.Close(targetDir)
		err = unix.Linkat(targetDir, targetName, dir, name, 0)
	}
	if err != nil {
		return fmt.Errorf("link to %.200q: %w", target, err)
	}
	return nil
}

// whiteOut hides a name in the lower layers, never in its own.
func whiteOut(dir int, name string) error {
	var own unix.Stat_t
	switch {
	case name == "" || name == "." || name == "..":
		return errors.New("a whiteout of no file")
	case unix.Fstatat(dir, name, &own, unix.AT_SYMLINK_NOFOLLOW) != nil:
		return unix.Mknodat(dir, name, unix.S_IFCHR, 0)
	case own.Mode&unix.S_IFMT == unix.S_IFDIR:
		return markOpaque(dir, name)
	default:
		return nil
	}
}

func markOpaque(dir int, name string) error {
	return unix.Lsetxattr(at(dir, name), "trusted.overlay.opaque", []byte("y"), 0)
}

// setAttributes requires that the file is of the header's type.
func setAttributes(dir int, name string, h *tar.Header) error {
	if err := unix.Fchownat(dir, name, mappable(h.Uid), mappable(h.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := unix.Fchmodat(dir, name, uint32(h.Mode&0o7777), 0); err != nil {
			return err
		}
	}
	// Other attributes would be instructions to overlayfs or to the host's security modules.
	for key, value := range h.PAXRecords {
		if attr, ok := strings.CutPrefix(key, "SCHILY.xattr.user."); ok && !strings.HasPrefix(attr, "overlay.") {
			_ = unix.Lsetxattr(at(dir, name), "user."+attr, []byte(value), 0) // not every file or filesystem takes them
		}
	}
	modified := unix.NsecToTimespec(h.ModTime.UnixNano())
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// mappable gives nobody the files of an id that no container has, which could
// otherwise be neither changed nor deleted inside.
func mappable(id int) int {
	if id < 0 || id >= idmap.BlockSize {
		return idmap.Nobody
	}
	return id
}

// at names a file for calls that take no directory descriptor.
func at(dir int, name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir, name) }
