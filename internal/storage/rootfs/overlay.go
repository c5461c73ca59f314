package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/mount"
)

// Dir is where Mount and MountReadOnly put the root, relative to the working
// directory.
const Dir = "root"

// Paths in the working directory. Mount options name these, so they stay short
// with any number of layers and tell a container nothing about the host.
const (
	volumeDir = "volume"
	upperDir  = volumeDir + "/rootfs"
	workDir   = volumeDir + "/work"
)

// Options says whose root is to be opened.
type Options struct {
	Source  Source
	Builtin *Builtin // used if Source has no layers
	Volume  string   // the host directory that takes the container's writes, in rootfs/
	IDs     idmap.Map
	UserNS  *os.File // a user namespace with the map IDs, or nil to show the ids on disk
	Durable bool     // fsync reaches the volume
	Setuid  bool     // setuid bits and file capabilities work
}

// Tree holds the parts of a root, taken from one mount namespace to be put
// together in another.
type Tree struct {
	ids     idmap.Map
	durable bool
	setuid  bool
	volume  mount.Detached
	// layers are those of the root, lowest first.
	layers []mount.Detached
	// programs are the host's top-level program directories, each with an overlay of
	// its own. The layers of each begin with the host's directory.
	programs [][]mount.Detached
}

// Open takes the parts of a root from the calling thread's mount namespace.
func Open(o Options) (_ *Tree, err error) {
	t := &Tree{ids: o.IDs, durable: o.Durable, setuid: o.Setuid}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	layers, programs := o.Source.Layers, []string(nil)
	if len(layers) > MaxLayers {
		return nil, fault.Invalid.Of(fault.Image).Errorf("rootfs has %d layers; the limit is %d", len(layers), MaxLayers)
	}
	if o.Source.HasBuiltin() {
		skeleton, err := o.Builtin.skeleton()
		if err != nil {
			return nil, fmt.Errorf("make the built-in rootfs: %w", err)
		}
		layers, programs = append([]string{skeleton.dir}, layers...), skeleton.programs
	}
	if t.volume, err = mount.Clone(o.Volume, 0); err != nil {
		return nil, err
	}
	if t.layers, err = cloneLayers(layers); err != nil {
		return nil, err
	}
	for _, dir := range programs {
		cloned, err := cloneLayers(o.Source.programLayers(dir))
		if t.programs = append(t.programs, cloned); err != nil {
			return nil, err
		}
	}
	if o.UserNS != nil {
		if err := t.mapOwners(o.UserNS); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// cloneLayers returns what it has cloned even when it fails.
func cloneLayers(dirs []string) ([]mount.Detached, error) {
	var layers []mount.Detached
	for _, dir := range dirs {
		layer, err := mount.Clone(dir, mount.ReadOnly|mount.NoDevice)
		if errors.Is(err, fs.ErrNotExist) {
			err = fault.NotFound.Of(fault.File).Errorf("rootfs %s not found", dir)
		}
		if err != nil {
			return layers, err
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

// Close releases the parts. What was mounted stays.
func (t *Tree) Close() {
	for _, part := range slices.Concat(t.layers, slices.Concat(t.programs...), []mount.Detached{t.volume}) {
		part.Release()
	}
}

// Mount puts a writable root at Dir, with whatever an earlier one left in the
// volume. The calling thread must have a mount namespace of its own, an empty
// working directory and a umask of 022.
func (t *Tree) Mount() error { return t.assemble(t.mountWritable) }

// MountReadOnly is Mount for a volume that has been written to. It shows the
// root as the container left it.
func (t *Tree) MountReadOnly() error { return t.assemble(mountReadOnly) }

// overlayFunc mounts on target the overlay for one directory of the root.
type overlayFunc func(target, dir, lowers string) error

func (t *Tree) assemble(overlay overlayFunc) error {
	if err := attach(t.volume, volumeDir); err != nil {
		return err
	}
	// These come first: the kernel logs a warning for an upper directory that
	// lies inside one in use.
	for _, layers := range t.programs {
		name := filepath.Base(layers[0].Name())
		if err := stack(overlay, name, name, layers...); err != nil {
			return err
		}
	}
	if err := stack(overlay, Dir, "", t.layers...); err != nil {
		return err
	}
	for _, layers := range t.programs {
		name := filepath.Base(layers[0].Name())
		if err := unix.Mount(name, filepath.Join(Dir, name), "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move /%s into the root: %w", name, err)
		}
	}
	return nil
}

func stack(overlay overlayFunc, target, dir string, layers ...mount.Detached) error {
	var lowers []string
	for i, layer := range slices.Backward(layers) {
		name := target + "." + strconv.Itoa(i)
		if err := attach(layer, name); err != nil {
			return err
		}
		lowers = append(lowers, name)
	}
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	return overlay(target, dir, strings.Join(lowers, ":"))
}

func attach(part mount.Detached, name string) error {
	if err := os.Mkdir(name, 0o755); err != nil {
		return err
	}
	return part.Attach(name)
}

func (t *Tree) mountWritable(target, dir, lowers string) error {
	upper, work := filepath.Join(upperDir, dir), workDir+dir
	if err := errors.Join(t.makeUpper(upper), makeWork(work)); err != nil {
		return err
	}
	// Without metacopy, whatever is in the upper directory can be read on the
	// host. With redirect_dir, package managers can rename the directories of a layer.
	options := "lowerdir=" + lowers + ",upperdir=" + upper + ",workdir=" + work + ",redirect_dir=on,index=off,metacopy=off"
	if !t.durable {
		// Otherwise the last unmount would sync the whole filesystem for files
		// that are about to be deleted.
		options += ",volatile"
	}
	flags := uintptr(unix.MS_NODEV)
	if !t.setuid {
		flags |= unix.MS_NOSUID
	}
	err := mount.New("overlay", target, flags, options)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENODEV) {
		return fault.Advise(fault.Unsupported.Wrap(err), "the kernel needs overlayfs, and the depot must be on a local filesystem outside the rootfs; dmesg has the reason")
	}
	return err
}

// makeUpper leaves the owner of a directory that the container already has.
func (t *Tree) makeUpper(upper string) error {
	if err := os.MkdirAll(upper, 0o755); err != nil {
		return err
	}
	var stat unix.Stat_t
	switch err := unix.Lstat(upper, &stat); {
	case err != nil:
		return &os.PathError{Op: "lstat", Path: upper, Err: err}
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR: // A link that a container left must not be followed.
		return &os.PathError{Op: "mount on", Path: upper, Err: unix.ENOTDIR}
	case t.ids.Has(stat.Uid):
		return nil
	}
	return os.Chown(upper, int(t.ids.Block), int(t.ids.Block))
}

// makeWork clears the mark with which a volatile mount forbids the next. That
// guards against a power cut, after which no volatile root is mounted again.
func makeWork(work string) error {
	if err := os.Mkdir(work, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.RemoveAll(filepath.Join(work, "work/incompat"))
}

// mountReadOnly stacks the upper directory as one more layer. That needs no
// work directory, so any number of such mounts can exist side by side.
func mountReadOnly(target, dir, lowers string) error {
	return mount.New("overlay", target, unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV,
		"lowerdir="+filepath.Join(upperDir, dir)+":"+lowers+",redirect_dir=follow,index=off,metacopy=off")
}
