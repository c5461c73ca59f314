package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
)

// renameRecord is a PAX record on a stream's first entry that sets [Options.Rename].
const renameRecord = "WARDEN.rename"

// ErrCutShort means that a stream stopped before its end mark.
var ErrCutShort = invalid.Errorf("the tar stream was cut short: %w", io.ErrUnexpectedEOF)

// A stream is a tar reader that insists on the end mark. Package tar alone
// takes an input that stops between two entries for a complete one.
type stream struct {
	*tar.Reader
	unzipped *gzip.Reader // nil unless the input is compressed
	// skipped reports the first entry that cannot be made.
	skipped error
}

// unending is an input that should still have more whenever it is read.
type unending struct {
	ctx context.Context
	io.Reader
}

func (u unending) Read(b []byte) (int, error) {
	n, err := u.Reader.Read(b)
	switch {
	case u.ctx.Err() != nil:
		return 0, context.Cause(u.ctx)
	case n > 0:
		return n, nil // An error that came with data comes again.
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return 0, ErrCutShort
	}
	return 0, err
}

func newStream(ctx context.Context, r io.Reader) (s *stream, err error) {
	s = &stream{}
	buffered := bufio.NewReaderSize(r, bufferSize)
	r = buffered
	const magicAt, magic, gzipMagic = 257, "ustar", "\x1f\x8b\x08"
	head, _ := buffered.Peek(magicAt + len(magic)) // The next read repeats an error.
	if bytes.HasPrefix(head, []byte(gzipMagic)) && !bytes.HasSuffix(head, []byte(magic)) {
		if s.unzipped, err = gzip.NewReader(buffered); err != nil {
			return nil, invalid.Errorf("read the tar stream: %w", err)
		}
		r = s.unzipped
	}
	s.Reader = tar.NewReader(unending{ctx, r})
	return s, nil
}

// next returns the next entry of a kind that is copied, with clean names, or
// nil at the end mark.
func (s *stream) next() (*tar.Header, error) {
	for {
		h, err := s.Next()
		if errors.Is(err, io.EOF) {
			return nil, s.verify()
		} else if errors.Is(err, ErrCutShort) {
			return nil, err
		} else if err != nil {
			return nil, invalid.Errorf("read the tar stream: %w", err)
		}
		switch h.Typeflag {
		case tar.TypeLink:
			if h.Linkname, err = clean(h.Linkname); err != nil {
				return nil, err
			}
		case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
			h.Typeflag = tar.TypeReg
		case tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
		case tar.TypeXGlobalHeader, 'V': // A comment, as git writes, or a volume's label.
			continue
		case tar.TypeChar, tar.TypeBlock:
			if s.skipped == nil {
				s.skipped = failure("write", h.Name, errDevice)
			}
			continue
		default:
			return nil, invalid.Errorf("the tar stream holds %.200q, of the unknown type %q", h.Name, h.Typeflag)
		}
		if h.Name, err = clean(h.Name); err != nil {
			return nil, err
		}
		if h.Name == "." && h.Typeflag != tar.TypeDir {
			return nil, invalid.Errorf("the tar stream holds a file with no name")
		}
		return h, nil
	}
}

// verify reads a compressed input up to its checksum, which follows the end mark.
func (s *stream) verify() error {
	if s.unzipped == nil {
		return nil
	}
	if _, err := io.Copy(io.Discard, s.unzipped); err != nil {
		return invalid.Errorf("read the tar stream: %w", err)
	}
	return nil
}

// clean drops a leading slash, as tar does.
func clean(name string) (string, error) {
	switch elements := strings.Split(name, "/"); {
	case slices.Contains(elements, ".."):
		return "", invalid.Errorf(`the tar stream names %.200q; ".." is not allowed`, name)
	case len(name) > maxPath+1 || len(elements) > maxDepth+2:
		return "", failure("write", name, errTooDeep)
	}
	return path.Clean("./" + name), nil
}
