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
	// OnBuiltin means that the built-in rootfs lies beneath the layers.
	OnBuiltin bool `json:"on_builtin,omitzero"`
	// WorkingDir is an image's working directory, which its layers may lack.
	// Only a new root needs it, so it is not stored.
	WorkingDir string `json:"-"`
}

// HasBuiltin reports whether the built-in rootfs is part of the source.
func (s Source) HasBuiltin() bool { return len(s.Layers) == 0 || s.OnBuiltin }

// programLayers returns one of the host's program directories, and then the
// changes that the layers have made to it.
func (s Source) programLayers(hostDir string) []string {
	dirs := []string{hostDir}
	for _, layer := range s.Layers {
		dir := filepath.Join(layer, filepath.Base(hostDir))
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			dirs = append(dirs, dir)
		}
	}
	return dirs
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
