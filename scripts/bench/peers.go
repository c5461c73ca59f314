package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

// peers runs the other runtimes on a host of their own, where the top of every
// cgroup hierarchy is this run's cgroup.
type peers struct {
	host       *harness.Host
	t          harness.TB
	namespaces []*os.File
	bundle     string
}

func newPeers(t harness.TB) *peers {
	p := &peers{host: harness.New(t), t: t, bundle: harness.TempDir(t)}
	p.host.Abandon() // what the peers leave behind is not ours to judge
	check(t, p.host.Do(p.isolate))
	t.Cleanup(func() {
		for _, ns := range p.namespaces {
			_ = ns.Close()
		}
	})
	p.makeBundle()
	return p
}

func (p *peers) isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""), unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	if err == nil && !harness.CgroupV2() { // on v2 the run has a cgroup namespace already
		err = remountHierarchies()
	}
	for _, kind := range []string{"mnt", "cgroup"} {
		ns, openErr := os.Open("/proc/thread-self/ns/" + kind)
		p.namespaces, err = append(p.namespaces, ns), errors.Join(err, openErr)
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

// run returns how long a command took, not counting the way into the namespaces.
func (p *peers) run(argv ...string) (took time.Duration, err error) {
	output, err := os.CreateTemp("", "peer") // with a pipe, Run would wait for daemons
	if err != nil {
		return 0, err
	}
	defer func() { _, _ = output.Close(), os.Remove(output.Name()) }()
	err = p.host.Do(func() error {
		for _, ns := range p.namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				return err
			}
		}
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = p.bundle, output, output
		began := time.Now()
		defer func() { took = time.Since(began) }()
		return cmd.Run()
	})
	if err != nil {
		text, _ := os.ReadFile(output.Name())
		err = fmt.Errorf("%q: %w: %s", argv, err, bytes.TrimSpace(text))
	}
	return took, err
}

func (p *peers) sample(into *series, argv ...string) {
	took, err := p.run(argv...)
	check(p.t, err)
	*into = append(*into, took)
}

// makeBundle writes runc's default spec, to run bash in a Debian tree.
func (p *peers) makeBundle() {
	_, err := p.run("runc", "spec")
	check(p.t, err)
	path := filepath.Join(p.bundle, "config.json")
	text, err := os.ReadFile(path)
	check(p.t, err)
	var spec specs.Spec
	check(p.t, json.Unmarshal(text, &spec))
	spec.Root.Path, err = filepath.EvalSymlinks(harness.Debian(p.t)) // runc takes no link.
	check(p.t, err)
	spec.Process.Terminal, spec.Process.Args = false, []string{"bash", "-c", "true"}
	text, err = json.Marshal(spec)
	check(p.t, err)
	check(p.t, os.WriteFile(path, text, 0o644))
}

const podmanImage = "localhost/bench"

func (p *peers) podman(args ...string) error {
	global := []string{"podman", "--cgroup-manager=cgroupfs", "--events-backend=none", "--network-config-dir=/run/networks"}
	_, err := p.run(append(global, args...)...)
	return err
}

func (p *peers) importImage() {
	archive := filepath.Join(p.bundle, "image.tar")
	_, err := p.run("tar", "-C", harness.Debian(p.t), "-cf", archive, ".")
	check(p.t, err)
	check(p.t, p.podman("import", archive, podmanImage))
	unix.Sync() // or writing the image back would count against the cycles
}

// podmanCycle is podman's nearest to Ready and Destroy. It has no disk limit.
func (p *peers) podmanCycle(client int) error {
	name := "bench" + strconv.Itoa(client)
	return errors.Join(
		p.podman("run", "-d", "--name", name, "--pull=never", "--memory", strconv.Itoa(memoryLimit), "--cpu-shares=256",
			"--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "-p", "8080", "-p", "8081", "-v", p.bundle+":/droplet:ro", podmanImage, "sleep", "1000"),
		p.podman("exec", name, "bash", "-c", "true"),
		p.podman("rm", "-f", "-t", "0", name))
}
