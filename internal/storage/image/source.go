package image

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/warden/warden/internal/feature"
)

const maxReference = 4096

// A reference is a parsed name of an image.
type reference struct {
	text string // as given
	key  string // the same for all spellings
	// open is nil for a commit, which has no source.
	open func(context.Context, *pull) (*contents, error)
}

func (r reference) isLocal() bool { return r.open == nil }

// contents is an image as its source offers it.
type contents struct {
	digest v1.Hash
	config []byte
	layers []blob
}

// A blob is a layer as its source keeps it, compressed or not.
type blob struct {
	// digest is zero if the source gives none.
	digest v1.Hash
	size   int64
	// open reports to the meter how much of the blob has arrived.
	open func(context.Context, *meter) (io.ReadCloser, error)
}

func parseReference(text string) (reference, error) {
	malformed := invalid.New(fmt.Sprintf("%.200q does not name an image", text),
		"an image is docker://REF, oci:DIR[:TAG], docker-archive:FILE[:TAG] or local:NAME")
	scheme, rest, _ := strings.Cut(text, ":")
	if len(text) > maxReference || rest == "" {
		return reference{}, malformed
	}
	if feature.IsCommit(text) {
		key, err := LocalReference(text)
		return reference{text: key, key: key}, err
	}
	if rest, ok := strings.CutPrefix(text, "docker://"); ok {
		parsed, err := refname.ParseReference(rest)
		if err != nil {
			return reference{}, malformed
		}
		return reference{text, "docker://" + parsed.Name(), func(ctx context.Context, p *pull) (*contents, error) { return p.openRegistry(ctx, parsed) }}, nil
	}
	path, tag, _ := strings.Cut(rest, ":")
	path, err := filepath.Abs(path)
	if err != nil {
		return reference{}, err
	}
	key := scheme + ":" + path + ":" + tag
	switch scheme {
	case "oci":
		return reference{text, key, func(ctx context.Context, _ *pull) (*contents, error) { return openLayout(ctx, path, tag) }}, nil
	case "docker-archive":
		return reference{text, key, func(ctx context.Context, p *pull) (*contents, error) { return p.openArchive(ctx, path, tag) }}, nil
	default:
		return reference{}, malformed
	}
}

// openRegular refuses anything but a regular file, since a FIFO or a device
// could block a pull for good.
func openRegular(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fileError(err)
	} else if !info.Mode().IsRegular() {
		return nil, invalid.New(fmt.Sprintf("%q is not a file", path), "docker-archive: takes a tar file, and oci: a directory in the OCI layout")
	}
	file, err := os.Open(path)
	return file, fileError(err)
}

// decompress tells gzip and zstd by their first bytes, because media types are
// often wrong. It passes anything else through.
func decompress(stream io.Reader) (_ io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(stream, 128<<10)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		reader, err := gzip.NewReader(buffered)
		return reader, true, err
	case bytes.Equal(magic, []byte("\x28\xb5\x2f\xfd")):
		reader, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, true, err
		}
		return reader.IOReadCloser(), true, nil
	default:
		return io.NopCloser(buffered), false, nil
	}
}

type readCloser struct {
	io.Reader
	io.Closer
}
