package sandbox_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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

func TestBindRefuses(t *testing.T) {
	dir, root := t.TempDir(), busyboxTree(t)
	file := write(t, t.TempDir(), "file", "")
	check(t, os.Symlink("/", filepath.Join(root, "top")))
	check(t, os.Symlink("loop", filepath.Join(root, "loop")))
	b := start(t, newLauncher(t), root)
	check(t, b.Bind([]sandbox.Mount{{Source: dir, Target: "/host"}}))

	for _, tc := range []struct{ source, target, want string }{
		{dir + "/absent", "/a", "Source path for bind mount does not exist: " + dir + "/absent"},
		{dir, "", "cannot replace the container's root"},
		{dir, "/top", "cannot replace the container's root"},
		{dir, "/a\x00b", "is not a path"},
		{dir, "/loop", "too many levels of symbolic links"},
		{dir, "/bin/busybox", "not a directory"},
		{file, "/bin", "is a directory"},
		{dir, "/host/new", "/host is not the container's to write in"},
	} {
		err := b.Bind([]sandbox.Mount{{Source: tc.source, Target: tc.target}})
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s on %q: got %v, want %q", tc.source, tc.target, err, tc.want)
		}
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("%v was made on the host", made)
	}
}
