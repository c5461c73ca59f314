package archive

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"
)

// Options say how a tree is written.
type Options struct {
	Rules Rules
	// Owner gets every file. Nil leaves them to the caller, or to KeepOwners.
	Owner *Owner
	// KeepOwners gives files the stream's numeric owners.
	KeepOwners bool
	// KeepSetID keeps files' setuid and setgid bits. Without it, a stream
	// cannot leave a program that runs as its new owner.
	KeepSetID bool
	// Rename says that the stream is one file or directory, which becomes the
	// destination itself if that is missing and does not end in a slash.
	Rename bool
	// Chrooted says that the process has a container's root. Links in the
	// destination may then lead anywhere, and /proc is not the process's own.
	Chrooted bool
	Open     Opener `json:"-"`
	// Charge, if set, is called before so many bytes are added to f's filesystem.
	Charge func(f *os.File, bytes int) error `json:"-"`
}

// Unpack is [UnpackContext] for a caller that needs no way to end it.
func Unpack(r io.Reader, dst string, o Options) error {
	return UnpackContext(context.Background(), r, dst, o)
}

// UnpackContext writes a tar stream, plain or gzipped, into the directory dst,
// which it makes if only that last directory is missing. A stream of one file
// becomes dst itself, unless dst is a directory or ends in a slash. The caller
// must make a blocked read of r return when ctx ends.
func UnpackContext(ctx context.Context, r io.Reader, dst string, o Options) error {
	s, err := newStream(ctx, r)
	if err != nil {
		return err
	}
	first, err := s.next()
	if err != nil {
		return err
	} else if first == nil {
		return s.skipped
	}
	o.Rename = o.Rename || first.PAXRecords[renameRecord] != ""
	u := &unpacker{Options: o, stream: s, buffer: make([]byte, bufferSize), pending: map[string]*change{}, dirs: map[string]*dirAttributes{}}
	u.cursor.unpacker, u.cursor.creates = u, true
	defer u.close()
	if err = u.stageAll(ctx, first, dst); err == nil {
		err = u.commit()
	}
	if err != nil {
		u.rollBack()
		return err
	}
	return s.skipped
}

// An unpacker's names are clean and relative to root.
type unpacker struct {
	Options
	stream *stream
	buffer []byte

	// root is the destination or, if that is no directory yet, its parent.
	root     *os.File
	rootPath string
	// strip is taken off the front of the stream's names, and prefix is put there.
	strip, prefix string
	cursor        cursor

	// changes lists what is staged, in the stream's order. What lies within a
	// staged directory is not listed, since it moves with that.
	changes []*change
	pending map[string]*change // the latest change of each name
	unnamed int                // how many changes are files without a name

	// dirs holds the attributes that directories get at the end, when no more
	// writing can disturb their times or be refused for their modes.
	dirs     map[string]*dirAttributes
	dirOrder []string // parents first
}

func (u *unpacker) close() {
	u.cursor.close()
	for _, c := range u.changes {
		c.close()
	}
	if u.root != nil {
		_ = u.root.Close()
	}
}

func (u *unpacker) stageAll(ctx context.Context, first *tar.Header, dst string) error {
	h, err := u.begin(ctx, first, dst)
	for ; h != nil && err == nil; h, err = u.stream.next() {
		name := u.place(h.Name)
		if err := u.stage(name, h); err != nil {
			return u.failure(name, err)
		}
	}
	return err
}

// place turns a name in the stream into one under root.
func (u *unpacker) place(name string) string {
	if rest, ok := strings.CutPrefix(name+"/", u.strip+"/"); ok {
		name = rest
	}
	return path.Join(".", u.prefix, name)
}

func (u *unpacker) stage(name string, h *tar.Header) error {
	if h.Typeflag == tar.TypeDir {
		return u.stageDir(name, h)
	}
	return u.stageFile(name, h)
}

func (u *unpacker) failure(name string, err error) error {
	if errors.Is(err, ErrCutShort) {
		return err
	}
	return failure("write", path.Join(u.rootPath, name), err)
}

func (u *unpacker) charge(f *os.File, bytes int) error {
	if u.Charge == nil {
		return nil
	}
	return u.Charge(f, bytes)
}
