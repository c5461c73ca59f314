// Package rootfs builds a container's root: an overlay on id-mapped layers, so
// that nothing is copied or chowned, completed with the vcap user and the files
// that tell a container who it is.
package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/warden/warden/internal/fault"
)

// MaxLayers is the most layers that a Source may have.
const MaxLayers = 256

// Source is what a root is made from. It is never written to.
type Source struct {
	// Layers are host directories, lowest first, with overlay whiteouts.
	// None means the built-in rootfs.
	Layers []string `json:"layers,omitempty"`
	// WorkingDir is an image's working directory, which its layers may lack.
	// Only a new root needs it, so it is not stored.
	WorkingDir string `json:"-"`
}

// Resolve returns the Source that a directory's path names now, following
// links. The empty path names the built-in rootfs.
func Resolve(path string) (Source, error) {
	if path == "" {
		return Source{}, nil
	}
	const advice = "name a directory on the server's host that holds a root filesystem, or none for the built-in one"
	dir, err := filepath.Abs(path)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(dir)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return Source{}, fault.NotFound.Of(fault.File).New("rootfs "+path+" not found", advice)
	case err != nil:
		return Source{}, fault.Advise(fault.Invalid.Errorf("rootfs %s: %w", path, err), advice)
	case !info.IsDir():
		return Source{}, fault.Invalid.New("rootfs "+path+" is not a directory", advice)
	}
	return Source{Layers: []string{dir}}, nil
}
