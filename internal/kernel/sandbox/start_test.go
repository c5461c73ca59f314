package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/rootfs"
)

func TestStartSharesNoNamespace(t *testing.T) {
	b := start(t, newLauncher(t))
	b.expect("echo $$; id -un; hostname", "1\nroot\n"+b.spec.ID)
	for kind := range strings.FieldsSeq("user pid mnt net ipc uts cgroup") {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		check(t, err)
		if theirs := b.run("readlink /proc/self/ns/" + kind); theirs == ours || !strings.HasPrefix(theirs, kind) {
			t.Errorf("%s namespace: %q inside, %q outside", kind, theirs, ours)
		}
	}
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", b.Pid()))
	check(t, err)
	defer ns.Close()
	if owner, err := unix.IoctlGetUint32(int(ns.Fd()), unix.NS_GET_OWNER_UID); err != nil || owner != ids.Owner() {
		t.Errorf("the user namespace belongs to %d (%v), want %d", owner, err, ids.Owner())
	}
}

func TestStartLeavesTheHostsMountsAlone(t *testing.T) {
	mounts := func() string {
		text, err := os.ReadFile("/proc/self/mountinfo")
		check(t, err)
		return string(text)
	}
	// systemd shares every mount, so that a careless bind is seen everywhere.
	check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
	defer func() { check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")) }()
	before, launcher := mounts(), newLauncher(t)
	boxes := []*box{prepare(t), prepare(t), prepare(t), prepare(t)}
	errs := make([]error, len(boxes))
	var wg sync.WaitGroup
	for i, b := range boxes {
		wg.Go(func() { errs[i] = b.start(launcher) })
	}
	wg.Wait()
	check(t, errors.Join(errs...))
	outer := t.TempDir()
	check(t, os.Mkdir(filepath.Join(outer, "inner"), 0o755))
	check(t, boxes[0].Bind([]sandbox.Mount{{Source: outer, Target: "/a"}, {Source: t.TempDir(), Target: "/a/inner"}}))
	if after := mounts(); after != before {
		t.Errorf("mounts before:\n%s\nafter:\n%s", before, after)
	}
}

func TestStartStacksTheMostLayers(t *testing.T) {
	layers := []string{busyboxTree(t)}
	write(t, layers[0], "removed", "")
	for i := 1; i < rootfs.MaxLayers; i++ {
		layer := filepath.Join(t.TempDir(), "a name, with: separators")
		write(t, layer, fmt.Sprintf("each/%d", i), "")
		write(t, layer, "top", fmt.Sprint(i))
		layers = append(layers, layer)
	}
	check(t, unix.Mknod(filepath.Join(layers[5], "removed"), unix.S_IFCHR, 0))
	write(t, layers[9], "etc/passwd", "vcap:x:2000:2000::/home/vcap:/bin/sh\n")
	check(t, os.Chown(write(t, layers[3], "owned", ""), 2000, 0))

	launcher := newLauncher(t)
	b := start(t, launcher, layers...)
	b.expect("ls /each | wc -l; cat /top", "255\n255")
	b.expect("test -e /removed || stat -c %U:%u /owned", "vcap:10007")

	err := prepare(t, append(layers, t.TempDir())...).start(launcher)
	if err == nil || !strings.Contains(err.Error(), "the limit is 256") {
		t.Errorf("one layer too many: %v", err)
	}
}

func TestLinksInARootfsStayInsideIt(t *testing.T) {
	host, root := t.TempDir(), busyboxTree(t)
	secret := write(t, host, "passwd", "secret:x:7:7:::\n")
	for _, name := range []string{"etc", "home", "dev", "proc", "tmp", "mnt"} {
		check(t, os.Symlink(host, filepath.Join(root, name)))
	}
	check(t, os.Symlink("../../../../../../.."+host+"/up", filepath.Join(root, "root")))

	b := start(t, newLauncher(t), root)
	check(t, b.Bind([]sandbox.Mount{{Source: t.TempDir(), Target: "/mnt/made"}}))
	b.expect("cat /etc/passwd", "root:*:0:0:root:/root:/bin/sh\nvcap:*:10007:10007::/home/vcap:/bin/sh")
	if names, _ := filepath.Glob(host + "/*"); !slices.Equal(names, []string{secret}) {
		t.Errorf("the host's directory holds %q", names)
	}
}

func TestFailedStartLeavesNoProcess(t *testing.T) {
	launcher := newLauncher(t)
	for name, tc := range map[string]struct {
		spoil func(b *box, root string) error
		want  string
	}{
		"passwd is a pipe": {func(_ *box, root string) error {
			return errors.Join(os.Mkdir(root+"/etc", 0o755), unix.Mkfifo(root+"/etc/passwd", 0o644))
		}, "/etc/passwd is not a regular file"},
		"home is a file": {func(_ *box, root string) error { return os.WriteFile(root+"/home", nil, 0o644) }, "not a directory"},
		"rootfs is gone": {func(_ *box, root string) error { return os.RemoveAll(root) }, "not found"},
		"hostname too long": {func(b *box, _ string) error {
			b.spec.ID = strings.Repeat("x", 65)
			return nil
		}, "sethostname"},
	} {
		t.Run(name, func(t *testing.T) {
			root := busyboxTree(t)
			b := prepare(t, root)
			check(t, tc.spoil(b, root))
			if err := b.start(launcher); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
			if procs := b.cgroup.Procs(); len(procs) > 0 {
				t.Errorf("processes %v are left", procs)
			}
		})
	}
}

func TestOpenRootShowsWhatADeadContainerWrote(t *testing.T) {
	launcher := newLauncher(t)
	b := start(t, launcher)
	b.expect("echo log >/home/vcap/log; echo tool >/usr/tool; rm /usr/bin/env; mv /etc/alternatives /etc/moved", "")
	b.kill()
	for range 2 { // side by side
		root, err := launcher.OpenRoot(b.spec)
		check(t, err)
		defer root.Close()
		dir := fmt.Sprintf("/proc/self/fd/%d/", root.Fd())
		for name, want := range map[string]bool{
			"home/vcap/log": true, "usr/tool": true, "usr/bin/id": true, "etc/moved/awk": true,
			"usr/bin/env": false, "etc/alternatives": false,
		} {
			if _, err := os.Lstat(dir + name); (err == nil) != want {
				t.Errorf("%s: exists should be %v: %v", name, want, err)
			}
		}
	}
}

func TestFindPicksInit(t *testing.T) {
	b := start(t, newLauncher(t))
	b.expect("sleep 1000 & sleep 1000 &", "")
	procs := b.cgroup.Procs()
	holds := func(pid int) bool { return slices.Contains(b.cgroup.Procs(), pid) }
	if _, err := sandbox.Find(procs, func(int) bool { return false }); !errors.Is(err, sandbox.ErrGone) {
		t.Errorf("an init outside the cgroup: %v, want ErrGone", err)
	}
	found, err := sandbox.Find(append(procs, 1, os.Getpid()), holds)
	check(t, err)
	defer found.Close()
	if found.Pid() != b.Pid() {
		t.Errorf("found %d among %v, want %d", found.Pid(), procs, b.Pid())
	}
	root, err := found.Root()
	check(t, err)
	check(t, root.Close())

	b.kill()
	if _, err := sandbox.Find(procs, holds); !errors.Is(err, sandbox.ErrGone) {
		t.Errorf("Find after the end: %v, want ErrGone", err)
	}
	for _, s := range []*sandbox.Sandbox{found, b.Sandbox} {
		if _, err := s.NetNS(); !errors.Is(err, sandbox.ErrGone) {
			t.Errorf("NetNS after the end: %v, want ErrGone", err)
		}
	}
}

// BenchmarkStart times Start alone, and reports the CPU time of whole cycles,
// the children's included.
func BenchmarkStart(b *testing.B) {
	cpu := func() (total time.Duration) {
		for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
			var usage unix.Rusage
			check(b, unix.Getrusage(who, &usage))
			total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
		return total
	}
	launcher := newLauncher(b)
	start(b, launcher).kill()
	before := cpu()
	for b.Loop() {
		b.StopTimer()
		box := prepare(b)
		b.StartTimer()
		check(b, box.start(launcher))
		b.StopTimer()
		box.kill()
		b.StartTimer()
	}
	b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
}
