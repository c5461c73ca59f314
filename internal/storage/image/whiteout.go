package image

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/changeset"
)

const whiteoutPrefix, opaqueMarker = changeset.WhiteoutPrefix, changeset.OpaqueMarker

// whiteOut applies the whiteout that is named base in dir. A whiteout removes
// what lower layers made, and never what its own did, wherever it is in the tar.
func (e *extractor) whiteOut(dir, base string) error {
	name := strings.TrimPrefix(base, whiteoutPrefix)
	if name == "" || name == "." || name == ".." {
		return errors.New("a whiteout of no file")
	}
	dir, err := securejoin.SecureJoinVFS(e.root, dir, lowerLinksOnly{e})
	switch {
	case errors.Is(err, errOwnLink), errors.Is(err, unix.ELOOP):
		return nil
	case err != nil:
		return err
	case dir != e.root && !isDir(dir):
		return nil
	case base == opaqueMarker:
		return e.removeLowerFrom(dir)
	default:
		return keepingTimes(dir, func() error { return e.removeLower(path.Join(dir, name)) })
	}
}

func (e *extractor) removeLower(target string) error {
	switch {
	case !e.wrote(target):
		return e.remove(target)
	case isDir(target):
		return e.removeLowerFrom(target)
	default:
		return nil
	}
}

func (e *extractor) removeLowerFrom(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	return keepingTimes(dir, func() error {
		for _, entry := range entries {
			if err := errors.Join(e.ctx.Err(), e.removeLower(path.Join(dir, entry.Name()))); err != nil {
				return err
			}
		}
		return nil
	})
}

var errOwnLink = errors.New("the link is in the same layer")

// lowerLinksOnly refuses to follow a link that the layer itself made. A layer
// that turns a directory into a link may go on to white out the directory's
// files. Those are gone already, and the files where the link leads must stay.
type lowerLinksOnly struct{ *extractor }

func (lowerLinksOnly) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(name) }

func (l lowerLinksOnly) Readlink(name string) (string, error) {
	if l.wrote(path.Clean(name)) {
		return "", errOwnLink
	}
	return os.Readlink(name)
}
