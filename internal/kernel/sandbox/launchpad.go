package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/thread"
)

// Paths on the launch pad. Its /dev is the one directory that is its own.
const (
	stageDir = "/dev/stage"
	initPath = "/dev/warden-init" // also in every container
	cgroupFS = "/sys/fs/cgroup"
)

// launchPad is a mount namespace with only what libcontainer needs. A container
// starts as a copy of it and not of the host's, which has a mount for every
// other container: copying those would take time and keep them busy.
type launchPad struct{ ns *os.File }

// newLaunchPad copies the program init onto the pad. All containers share the
// copy's pages, and none ever holds a file of the host.
func newLaunchPad(init io.Reader) (launchPad, error) {
	var pad launchPad
	err := thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("make / private: %w", err)
		}
		if err := shedMounts(); err != nil {
			return err
		}
		if err := stockDev(init); err != nil {
			return err
		}
		var err error
		pad.ns, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
	if err != nil {
		return launchPad{}, fmt.Errorf("make the mount namespace that containers start from: %w", err)
	}
	return pad, nil
}

// shedMounts leaves the thread's namespace with the mounts that this program
// is loaded from and the kernel's own filesystems.
func shedMounts() error {
	points, err := programMounts()
	if err != nil {
		return err
	}
	cgroups, err := mount.CloneTree(cgroupFS, 0)
	if err != nil {
		return err
	}
	defer cgroups.Release()
	var kept []mount.Detached
	for _, point := range points {
		clone, err := mount.Clone(point, 0)
		if err != nil {
			return err
		}
		defer clone.Release()
		kept = append(kept, clone)
	}
	// Any directory will do to put the new root together on.
	const newRoot = "/dev"
	for _, clone := range kept {
		if err := clone.Attach(filepath.Join(newRoot, clone.Name())); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the old root: %w", err)
	}
	// A user namespace may mount proc and sysfs only where it can see the
	// whole of one already, so these are new ones, with nothing masked.
	return errors.Join(
		mount.New("proc", "/proc", inert, ""),
		mount.New("sysfs", "/sys", inert, ""),
		cgroups.Attach(cgroupFS),
	)
}

// programMounts returns the mount points on the way to this program and its
// shared libraries, parents first.
func programMounts() ([]string, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	points := []string{"/"}
	for line := range strings.Lines(string(maps)) {
		_, file, found := strings.Cut(line, " /")
		if !found || strings.HasPrefix(file, "dev/") {
			continue
		}
		for dir := filepath.Dir("/" + file); dir != "/"; dir = filepath.Dir(dir) {
			var stat unix.Statx_t
			if unix.Statx(unix.AT_FDCWD, dir, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
				points = append(points, dir)
			}
		}
	}
	slices.Sort(points)
	return slices.Compact(points), nil
}

func stockDev(init io.Reader) error {
	if err := mount.New("tmpfs", "/dev", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	if err := os.Mkdir(stageDir, 0o755); err != nil {
		return err
	}
	if err := makeDevices("/dev", 0); err != nil {
		return err
	}
	file, err := os.OpenFile(initPath, os.O_WRONLY|os.O_CREATE, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, init)
	return errors.Join(err, file.Close())
}

// stage moves the calling thread to a copy of the pad, and into an empty
// directory there. What it mounts goes when the thread does.
func (p launchPad) stage() error {
	if err := p.enter(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := mount.New("tmpfs", stageDir, inert, "mode=755"); err != nil {
		return err
	}
	return os.Chdir(stageDir)
}

func (p launchPad) enter() error {
	return os.NewSyscallError("setns", unix.Setns(int(p.ns.Fd()), unix.CLONE_NEWNS))
}
