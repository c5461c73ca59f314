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

// Paths in the base namespace, where /dev is the only directory that is not the host's.
const (
	buildDir = "/dev/build"
	initPath = "/dev/warden-init" // also in every container
	cgroupFS = "/sys/fs/cgroup"
)

// baseNamespace is a mount namespace with only what libcontainer needs. A container
// starts as a copy of it and not of the host's, which has a mount for every
// other container: copying those would take time and keep them busy.
type baseNamespace struct{ ns *os.File }

// newBaseNamespace makes the namespace, with a copy of the program init. All
// containers share the copy's pages, and none ever holds a file of the host.
func newBaseNamespace(init io.Reader) (baseNamespace, error) {
	var base baseNamespace
	err := thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("make / private: %w", err)
		}
		if err := dropHostMounts(); err != nil {
			return err
		}
		if err := mountBaseDev(init); err != nil {
			return err
		}
		var err error
		base.ns, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
	if err != nil {
		return baseNamespace{}, fmt.Errorf("make the mount namespace that containers start from: %w", err)
	}
	return base, nil
}

// dropHostMounts leaves the thread's namespace with the mounts that this program
// is loaded from and the kernel's own filesystems.
func dropHostMounts() error {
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

func mountBaseDev(init io.Reader) error {
	if err := unix.Mount(ownSource, "/dev", "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return fmt.Errorf("mount tmpfs on /dev: %w", err)
	}
	if err := os.Mkdir(buildDir, 0o755); err != nil {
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

// enterCopy moves the calling thread to a new copy of the namespace, and into an
// empty directory there. What it mounts is unmounted when the thread ends.
func (b baseNamespace) enterCopy() error {
	if err := b.enter(); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := mount.New("tmpfs", buildDir, inert, "mode=755"); err != nil {
		return err
	}
	return os.Chdir(buildDir)
}

func (b baseNamespace) enter() error {
	return os.NewSyscallError("setns", unix.Setns(int(b.ns.Fd()), unix.CLONE_NEWNS))
}
