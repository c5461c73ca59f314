package testhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// runInit is PID 1: it sets up the namespaces, starts the worker, reaps
// orphans and returns the worker's status.
func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside a test host", stageVariable)
	}
	runtime.LockOSThread() // The cgroup namespace is this thread's alone.
	signals := catchSignals()
	if err := mountPrivate(); err != nil {
		return 0, err
	}
	if err := LinkUp("lo"); err != nil {
		return 0, err
	}
	group, err := enterCgroup(filepath.Base(os.TempDir()))
	if err != nil {
		return 0, err
	}
	cmd, err := again(stageWorker)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go forward(signals, cmd.Process)
	status, err := reap(cmd.Process.Pid)

	// The kernel kills the rest when PID 1 exits, but waits for ever for a
	// process that cgroup v1 has frozen.
	group.thaw()
	return status, err
}

func mountPrivate() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}

	if err := MountSysfs(); err != nil {
		return err
	}

	// An empty /run hides the machine's systemd, syslog and xtables lock. Only
	// the resolver's file, which often lives there, is carried over.
	resolver, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	servers, _ := os.ReadFile(resolver)
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	if !strings.HasPrefix(resolver, "/run/") {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(resolver), 0o755), os.WriteFile(resolver, servers, 0o644))
}

// MountSysfs replaces /sys with one that shows the links of the calling thread's
// network namespace. The thread must be in a private mount namespace.
func MountSysfs() error {
	return Preserving(cgroupRoot, func() error {
		if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount /sys: %w", err)
		}
		if err := unix.Mount("sysfs", "/sys", "sysfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("mount /sys: %w", err)
		}
		return nil
	})
}

// Preserving calls cover, which mounts over a parent of dir, and puts dir back.
func Preserving(dir string, cover func() error) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return fmt.Errorf("clone %s: %w", dir, err)
	}
	defer unix.Close(tree)
	if err := cover(); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("put back %s: %w", dir, err)
	}
	return nil
}

// enterCgroup moves this process into the child of its cgroup that the
// supervisor made, and returns that child.
func enterCgroup(name string) (Cgroup, error) {
	parent, err := OwnCgroup()
	if err != nil {
		return nil, err
	}
	if Unified() && filepath.Base(parent[0]) == supervisorLeaf {
		parent = parent.Child("..")
	}
	group := parent.Child(name)
	if err := group.Join(); err != nil || !Unified() {
		return group, err
	}

	// On v2 cgroups are named by absolute paths, which a namespace keeps in.
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return nil, fmt.Errorf("make cgroup namespace: %w", err)
	}
	if err := unix.Unmount(cgroupRoot, unix.MNT_DETACH); err != nil {
		return nil, fmt.Errorf("unmount %s: %w", cgroupRoot, err)
	}
	if err := unix.Mount("cgroup2", cgroupRoot, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("mount %s: %w", cgroupRoot, err)
	}
	group = Cgroup{cgroupRoot}
	leaf := group.Child("worker")
	return group, errors.Join(leaf.Make(), leaf.Join(), group.Delegate())
}

// LinkUp brings up a link in the calling thread's network namespace.
func LinkUp(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("bring up %s: %w", name, err)
	}
	return nil
}
