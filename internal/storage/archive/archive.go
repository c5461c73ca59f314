// Package archive copies trees through tar streams by the rules of
// "rsync -r -p --links". Both ends may be hostile and may change meanwhile:
// nothing is read or written outside the path that the caller names.
package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

const (
	maxDepth   = 256
	maxPath    = 4096
	bufferSize = 128 << 10
)

// An Opener opens the directory that a caller's path names, or its parent.
// It is the only step that may follow a link out of the tree.
type Opener func(dir string) (*os.Root, error)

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

// failure names the file as the caller knows it, in place of the system call
// and relative name that os.Root reports.
func failure(verb, name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	return fmt.Errorf("%s %q: %w", verb, name, err)
}
