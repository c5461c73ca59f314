package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Runtimes runs other container runtimes, such as podman, on a host of their own,
// where the top of every cgroup hierarchy is this run's cgroup.
type Runtimes struct {
	Host *Host
	// Dir is the working directory of their commands.
	Dir        string
	namespaces []*os.File
}

// NewRuntimes makes such a host.
func NewRuntimes(t TB) *Runtimes {
	t.Helper()
	r := &Runtimes{Host: New(t), Dir: TempDir(t)}
	r.Host.Abandon() // what they leave behind is not ours to judge
	t.Cleanup(func() {
		for _, ns := range r.namespaces {
			_ = ns.Close()
		}
	})
	must(t, r.Host.Do(r.isolate))
	return r
}

func (r *Runtimes) isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""), unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	if err == nil && !CgroupV2() { // on v2 the run has a cgroup namespace already
		err = remountHierarchies()
	}
	for _, kind := range []string{"mnt", "cgroup"} {
		ns, openErr := os.Open("/proc/thread-self/ns/" + kind)
		r.namespaces, err = append(r.namespaces, ns), errors.Join(err, openErr)
	}
	return err
}

// remountHierarchies leaves out the unified one, since crun refuses a hybrid.
func remountHierarchies() error {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH),
		unix.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	for _, m := range mounts {
		if os.Mkdir(m.Mountpoint, 0o755) == nil { // else it was listed twice
			err = errors.Join(err, unix.Mount("cgroup", m.Mountpoint, "cgroup", 0, m.VFSOptions))
		}
	}
	return err
}

// Run returns a command's output, and how long it took without the way into the namespaces.
func (r *Runtimes) Run(argv ...string) (output string, took time.Duration, err error) {
	file, err := os.CreateTemp("", "runtime") // with a pipe, Run would wait for daemons
	if err != nil {
		return "", 0, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	err = r.Host.Do(func() error {
		for _, ns := range r.namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				return err
			}
		}
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, file, file
		began := time.Now()
		defer func() { took = time.Since(began) }()
		return cmd.Run()
	})
	text, _ := os.ReadFile(file.Name())
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", argv, err, bytes.TrimSpace(text))
	}
	return string(text), took, err
}

// Podman runs podman without systemd, and returns its output.
func (r *Runtimes) Podman(args ...string) (string, error) {
	global := []string{"podman", "--cgroup-manager=cgroupfs", "--events-backend=none", "--network-config-dir=/run/networks"}
	output, _, err := r.Run(append(global, args...)...)
	return output, err
}
