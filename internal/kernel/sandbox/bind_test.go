package sandbox_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sandbox"
)

func TestBindMakesTargets(t *testing.T) {
	source := t.TempDir()
	file := write(t, source, "file", "content")
	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(source, link))

	b := start(t, newLauncher(t))
	check(t, b.Bind([]sandbox.Mount{
		{Source: link, Target: "/home/vcap/new/dir", ReadOnly: true},
		{Source: file, Target: "relative/file"},
		{Source: file, Target: "/etc/hosts"},
		{Source: source, Target: "/var/run/through-a-link"},
	}))
	b.expect("cat /home/vcap/new/dir/file /relative/file /etc/hosts /run/through-a-link/file", strings.Repeat("content", 4))
	b.expect("stat -c %U:%a /home/vcap/new /relative", "root:755\nroot:755")
	b.expect("grep -c 'new/dir ro,nosuid,nodev' /proc/self/mountinfo", "1")
}

func TestBindShowsEveryMountInAnyOrder(t *testing.T) {
	// In the built-in rootfs /var/run is a link to /run, so the last hides the
	// one before it although it is no nearer to the root as it is written.
	targets := []string{"a", "/a/b/", "/a/b/c/d", "/a/../a/e", "/ab", "/run/lock", "/var/run"}
	launcher := newLauncher(t)
	for seed := range 4 {
		var mounts []sandbox.Mount
		for i, target := range rapid.Permutation(targets).Example(seed) {
			source := t.TempDir()
			write(t, source, "name", target)
			check(t, os.Mkdir(filepath.Join(source, "lock"), 0o755))
			mounts = append(mounts, sandbox.Mount{Source: source, Target: target, ReadOnly: i%2 == 0})
		}
		b := start(t, launcher)
		check(t, b.Bind(mounts))
		b.expect("for dir in "+strings.Join(targets, " ")+"; do cat /$dir/name; done", strings.Join(targets, ""))
	}
}

func TestBindRefuses(t *testing.T) {
	dir, root := t.TempDir(), busyboxTree(t)
	file := write(t, t.TempDir(), "file", "")
	check(t, os.Symlink("/", filepath.Join(root, "top")))
	check(t, os.Symlink("/host/planted", filepath.Join(root, "lure")))
	check(t, os.Symlink("loop", filepath.Join(root, "loop")))
	b := start(t, newLauncher(t), root)

	for _, tc := range []struct{ source, target, want string }{
		{dir + "/absent", "/a", "Source path for bind mount does not exist: " + dir + "/absent"},
		{dir, "", "cannot replace the container's root"},
		{dir, "/top", "cannot replace the container's root"},
		{dir, "/a\x00b", "is not a path"},
		{dir, "/loop", "too many levels of symbolic links"},
		{dir, "/bin/busybox", "not a directory"},
		{file, "/bin", "is a directory"},
		{dir, "/sys/new", "/sys is not the container's to write in"},
	} {
		err := b.Bind([]sandbox.Mount{{Source: tc.source, Target: tc.target}})
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s on %q: got %v, want %q", tc.source, tc.target, err, tc.want)
		}
	}
	err := b.Bind([]sandbox.Mount{{Source: dir, Target: "/host"}, {Source: file, Target: "/lure"}})
	if want := "/host is not the container's to write in"; !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
		t.Errorf("a link of the rootfs into a mount: got %v, want %q", err, want)
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("%v was made on the host", made)
	}
}
