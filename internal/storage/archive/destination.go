package archive

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/confine"
)

// begin decides what dst is to the stream that starts with h, and returns the
// entry to go on with.
func (u *unpacker) begin(ctx context.Context, h *tar.Header, dst string) (*tar.Header, error) {
	err := u.setRoot(dst + "/")
	if err == nil {
		return h, nil
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
		return nil, failure("write", dst, err)
	}
	parent, name := split(dst)
	if err := u.setRoot(parent); err != nil {
		return nil, failure("write", dst, err)
	}
	existing, err := statAt(u.root, name)
	// Another copy may have made the directory just now.
	exists := err == nil && existing.kind() != unix.S_IFDIR
	mayBeDst := !strings.Contains(h.Name, "/") && h.Name != "." && !namesContents(dst)
	switch {
	case mayBeDst && h.Typeflag != tar.TypeDir && exists:
		return nil, u.replaceDestination(ctx, h, dst)
	case exists:
		return nil, failure("write", dst, unix.ENOTDIR)
	case mayBeDst && h.Typeflag != tar.TypeDir:
		return u.beginWithFile(h, name)
	case mayBeDst && u.Rename:
		u.strip = h.Name
	}
	u.prefix = name
	return h, nil
}

func (u *unpacker) setRoot(dir string) error {
	root, err := u.Open.open(dir)
	if err != nil {
		return err
	}
	if u.root != nil {
		_ = u.root.Close()
	}
	u.root, u.rootPath = root, dir
	return nil
}

// beginWithFile stages the first file as the missing destination. Whether it is
// the only one shows when it has been read. If not, it moves into a directory.
func (u *unpacker) beginWithFile(h *tar.Header, name string) (*tar.Header, error) {
	if err := u.stageFile(name, h); err != nil {
		return nil, u.failure(name, err)
	}
	next, err := u.stream.next()
	if next == nil {
		return nil, err
	}
	file := u.pending[name]
	delete(u.pending, name)
	dir, err := u.cursor.enter(name)
	if err == nil {
		err = cmp.Or(file.link(u.root), unix.Renameat(fd(u.root), file.staged, fd(dir.File), h.Name))
	}
	if err != nil {
		return nil, u.failure(name, err)
	}
	file.done, u.prefix = true, name
	return next, nil
}

// replaceDestination stages the stream's only file over a dst that exists. As
// with cp, a link that the caller names stands for the file that it leads to.
func (u *unpacker) replaceDestination(ctx context.Context, h *tar.Header, dst string) error {
	name, isStream, err := path.Base(dst), false, error(nil)
	if u.Rules == Cp && h.Typeflag == tar.TypeReg {
		name, isStream, err = u.resolve(name)
	}
	if err == nil && isStream {
		err = u.writeThrough(ctx, name)
	} else if err == nil {
		err = u.stageFile(name, h)
	}
	if err != nil {
		return failure("write", dst, err)
	}
	next, err := u.stream.next()
	if next != nil {
		return failure("write", dst, unix.ENOTDIR)
	}
	return err
}

// resolve follows the links at name, and moves root along with them. A stream
// is a device, a pipe, or an open file such as /dev/stdout leads to.
func (u *unpacker) resolve(name string) (_ string, isStream bool, _ error) {
	for range confine.MaxLinks {
		s, err := statAt(u.root, name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return name, false, nil
		case err != nil, s.kind() == unix.S_IFREG:
			return name, false, err
		case s.kind() != unix.S_IFLNK, onKernelFS(u.root):
			return name, true, nil
		}
		target, err := readlinkAt(u.root, name)
		if err != nil {
			return "", false, err
		}
		if namesContents(target) {
			return "", false, unix.ENOTDIR
		}
		if !path.IsAbs(target) {
			target = u.rootPath + "/" + target
		}
		var parent string
		parent, name = split(target)
		if err := u.setRoot(parent); err != nil {
			return "", false, err
		}
	}
	return "", false, unix.ELOOP
}

// writeThrough writes the current entry's content to a stream, where nothing
// can be staged or taken back.
func (u *unpacker) writeThrough(ctx context.Context, name string) error {
	f, err := u.openStream(ctx, name)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, u.stream, u.buffer)
	return cmp.Or(err, f.Close())
}

// openStream waits for a pipe's reader by asking again, because nothing could
// interrupt a blocking open.
func (u *unpacker) openStream(ctx context.Context, name string) (*os.File, error) {
	for {
		f, err := openFollowing(u.root, name, unix.O_WRONLY|unix.O_APPEND|unix.O_NONBLOCK)
		if s, _ := statAt(u.root, name); !errors.Is(err, unix.ENXIO) || s.kind() != unix.S_IFIFO {
			return f, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
