// Package archive copies trees through tar streams. Both ends may be hostile
// and may change meanwhile: nothing is read or written outside the path that
// the caller names.
//
// Unpacking has two phases. While the stream arrives, everything is staged
// under hidden names beside the place where it belongs. Only the stream's end
// mark commits it, by renames, so a copy that is cut short changes nothing.
package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/confine"
	"github.com/warden/warden/internal/fault"
)

const (
	maxDepth   = 256
	maxPath    = 4096
	bufferSize = 128 << 10
)

// Rules say which program a copy behaves like.
type Rules int

const (
	// Cp is "docker cp" and "cp -R". Times are kept, directories that exist stay
	// as they are, and nothing takes the place of a directory or yields to one.
	Cp Rules = iota
	// Rsync is "rsync -r -p --links". Times are not kept, directories that exist
	// get the source's mode, and whatever is in an entry's way is replaced.
	Rsync
)

// An Opener opens the directory that a caller's path names, or its parent. The
// descriptor may be O_PATH. Nil follows every link.
type Opener func(dir string) (*os.File, error)

func (o Opener) open(dir string) (*os.File, error) {
	if o == nil {
		return os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	}
	return o(dir)
}

// split returns the directory that holds p, and p's name in it. Unlike
// path.Split it is not lexical about "..", which the kernel must resolve.
func split(p string) (dir, name string) {
	dir, name = path.Split(strings.TrimRight(p, "/"))
	if dir == "" {
		dir = "."
	}
	return dir, name
}

// namesContents reports whether p can only mean a directory.
func namesContents(p string) bool {
	_, name := path.Split(p)
	return name == "" || name == "." || name == ".."
}

var (
	invalid    = fault.Invalid.Of(fault.File)
	errTooDeep = fault.Exhausted.Of(fault.File).Errorf("deeper than %d directories or longer than %d bytes", maxDepth, maxPath)
	errDevice  = fault.Unsupported.Of(fault.File).Errorf("a device is not copied")
)

// failure names the file as the caller knows it, in place of a system call and
// a relative name, and gives the error a class.
func failure(verb, name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return kindOf(err).Of(fault.File).Wrap(fmt.Errorf("%s %.1000q: %w", verb, name, err))
}

func kindOf(err error) fault.Kind {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case unix.ENOENT:
		return fault.NotFound
	case unix.EACCES, unix.EPERM, unix.EROFS:
		return fault.Denied
	case unix.EEXIST, unix.ENOTEMPTY:
		return fault.AlreadyExists
	case unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EXDEV:
		return fault.Invalid
	case unix.EBUSY, unix.ETXTBSY:
		return fault.WrongState
	}
	if errors.Is(err, confine.ErrOutside) {
		return fault.Denied
	}
	return fault.ClassOf(err).Kind
}
