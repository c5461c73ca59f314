package sandbox

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/sigmask"
	"github.com/warden/warden/internal/kernel/thread"
	"github.com/warden/warden/internal/kernel/userns"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Spec describes a sandbox.
type Spec struct {
	ID         string // the hostname
	Dir        string // the container's directory; its writes go to tmp/rootfs
	Rootfs     rootfs.Source
	IDs        idmap.Map
	CgroupPath string     // as libcontainer takes it
	Address    netip.Addr // what the hostname resolves to
	ResolvConf []byte
	Control    *os.File // init's descriptor 3
	// Durable means that what programs sync reaches the disk.
	Durable bool
	// Reuse means that an earlier sandbox has left its root in Dir.
	Reuse bool
	SetID SetID
}

// Start makes a sandbox and runs init in it, as the container's root.
// The directory tmp must exist in spec.Dir.
// The network namespace is left as the kernel makes it.
//
// If Start fails it leaves no process or mount. The cgroup and the files in
// spec.Dir are the caller's to remove.
func (l *Launcher) Start(ctx context.Context, spec Spec) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var s *Sandbox
	err := l.withTree(spec, func(tree *rootfs.Tree, userNS *os.File) error {
		if err := tree.Mount(); err != nil {
			return err
		}
		if err := spec.populate(); err != nil {
			return err
		}
		if err := mountDev(rootfs.Dir, spec.IDs.Block); err != nil {
			return err
		}
		var err error
		if s, err = runInit(spec, userNS); err != nil {
			return fmt.Errorf("start the container: %w", err)
		}
		return nil
	})
	return s, err
}

func (s Spec) populate() error {
	identity := rootfs.Identity{Hostname: s.ID, Address: s.Address, ResolvConf: s.ResolvConf, IDs: s.IDs}
	if s.SetID.Honour {
		if err := rootfs.DropPingCapabilities(); err != nil {
			return err
		}
	}
	if s.Reuse {
		return rootfs.Refresh(identity)
	}
	if err := rootfs.Populate(identity); err != nil {
		return err
	}
	return rootfs.MakeWorkingDir(s.Rootfs, s.IDs)
}

// OpenRoot returns the root of a container whose init is dead, read-only and
// without its bind mounts. Closing the file unmounts it.
func (l *Launcher) OpenRoot(spec Spec) (*os.File, error) {
	var root mount.Detached
	err := l.withTree(spec, func(tree *rootfs.Tree, _ *os.File) (err error) {
		if err := tree.MountReadOnly(); err != nil {
			return err
		}
		root, err = mount.CloneTree(rootfs.Dir, 0)
		return err
	})
	return root.File, err
}

// withTree takes the parts of a container's root from the host, and calls fn
// with them on a thread that has its own copy of the base namespace.
func (l *Launcher) withTree(spec Spec, fn func(tree *rootfs.Tree, userNS *os.File) error) error {
	return thread.Run(func() error {
		ranges := spec.IDs.Ranges()
		userNS, err := userns.New(spec.IDs.Owner(), ranges, ranges)
		if err != nil {
			return err
		}
		defer func() { _ = userNS.Close() }()
		tree, err := rootfs.Open(rootfs.Options{
			Source: spec.Rootfs, Builtin: l.builtin, Volume: filepath.Join(spec.Dir, "tmp"), IDs: spec.IDs, UserNS: userNS,
			Durable: spec.Durable, Setuid: spec.SetID.Honour,
		})
		if err != nil {
			return err
		}
		defer tree.Close()
		if err = l.base.enterCopy(); err == nil {
			err = fn(tree, userNS)
		}
		if err != nil {
			// The thread's end would drop the mounts too, but perhaps only
			// after the caller has begun to remove the volume.
			_ = l.base.enter()
		}
		return err
	})
}

// runInit hands the root in the working directory to libcontainer. Its state is
// kept there too and ends with the thread, so the kernel is the only record.
func runInit(spec Spec, userNS *os.File) (*Sandbox, error) {
	dir, err := os.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	// libcontainer also opens its state from other threads, which are in the host's namespace.
	state := fmt.Sprintf("/proc/self/fd/%d/state", dir.Fd())
	container, err := libcontainer.Create(state, spec.ID, spec.config(userNS))
	if err != nil {
		return nil, err
	}
	process := &libcontainer.Process{
		Init:       true,
		Args:       []string{initPath},
		Env:        append(initwire.Environment(), "HOME=/root"), // without HOME, libcontainer reads /etc/passwd
		Cwd:        "/",
		ExtraFiles: []*os.File{spec.Control},
		LogLevel:   strconv.Itoa(int(logrus.WarnLevel)), // by default it sends every debug line
	}
	filter, err := spec.SetID.filterFile()
	if err != nil {
		return nil, err
	}
	if filter != nil {
		defer func() { _ = filter.Close() }()
		process.Args, process.ExtraFiles = append(process.Args, initwire.FilterArg), append(process.ExtraFiles, filter)
	}
	if err := sigmask.Blocked(func() error { return container.Start(process) }); err != nil {
		return nil, err
	}
	var s *Sandbox
	pid, err := process.Pid()
	if err == nil {
		err = container.Exec()
	}
	if err == nil {
		s, err = pin(pid)
	}
	if err != nil {
		_ = process.Signal(unix.SIGKILL)
		_, _ = process.Wait()
		return nil, err
	}
	// Waiting through process would hold a thread. Dropping it lets the
	// collector close its pidfd, which leaves one descriptor to a sandbox.
	s.ids, s.child = spec.IDs, true
	go s.reap()
	return s, nil
}
