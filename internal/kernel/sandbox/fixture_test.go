package sandbox_test

import (
	"bufio"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/storage/rootfs"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// shellInit stands in for warden-init: a shell on the control socket.
const shellInit = "#!/bin/sh\nPATH=/bin:/usr/bin exec sh <&3 >&3 2>&3\n"

var (
	ids    = idmap.Map{UID: 10007, Block: 1 << 30}
	lastID atomic.Int32
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLauncher(t testing.TB) *sandbox.Launcher {
	dir := t.TempDir()
	init := filepath.Join(dir, "init")
	check(t, os.WriteFile(init, []byte(shellInit), 0o755))
	launcher, err := sandbox.NewLauncher(sandbox.Options{InitPath: init, Dir: filepath.Join(dir, "rootfs")})
	check(t, err)
	t.Cleanup(launcher.Close)
	return launcher
}

// box is a sandbox with the other end of its control socket.
type box struct {
	*sandbox.Sandbox
	t       testing.TB
	spec    sandbox.Spec
	cgroup  testhost.Cgroup
	control *os.File
	replies *bufio.Reader
}

// prepare makes everything that Start needs.
func prepare(t testing.TB, layers ...string) *box {
	id := fmt.Sprintf("box%d", lastID.Add(1))
	run, err := testhost.RunCgroup()
	check(t, err)
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	check(t, unix.SetNonblock(fds[0], true))
	b := &box{t: t, cgroup: run.Child(id), control: os.NewFile(uintptr(fds[0]), "control")}
	b.replies = bufio.NewReader(b.control)
	b.spec = sandbox.Spec{
		ID: id, Dir: t.TempDir(), Rootfs: rootfs.Source{Layers: layers}, IDs: ids, CgroupPath: id,
		Address: netip.MustParseAddr("10.254.0.2"), ResolvConf: []byte("nameserver 10.254.0.1\n"),
		Control: os.NewFile(uintptr(fds[1]), "init's control"),
	}
	if testhost.Unified() {
		b.spec.CgroupPath = "/" + id
	}
	check(t, os.Mkdir(filepath.Join(b.spec.Dir, "tmp"), 0o755))
	t.Cleanup(func() { check(t, errors.Join(b.cgroup.Remove(), b.control.Close())) })
	return b
}

func (b *box) start(launcher *sandbox.Launcher) (err error) {
	b.Sandbox, err = launcher.Start(b.t.Context(), b.spec)
	return errors.Join(err, b.spec.Control.Close())
}

func start(t testing.TB, launcher *sandbox.Launcher, layers ...string) *box {
	t.Helper()
	b := prepare(t, layers...)
	check(t, b.start(launcher))
	return b
}

// run returns the output of a script, run as the container's root.
func (b *box) run(script string) string {
	b.t.Helper()
	const end = "-end-\n"
	check(b.t, b.control.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err := fmt.Fprintf(b.control, "(\n%s\n) </dev/null; echo %s", script, end)
	check(b.t, err)
	var output string
	for !strings.HasSuffix(output, end) {
		line, err := b.replies.ReadString('\n')
		if output += line; err != nil {
			b.t.Fatalf("%s: %v after %q", script, err, output)
		}
	}
	return strings.TrimSpace(strings.TrimSuffix(output, end))
}

func (b *box) expect(script, want string) {
	b.t.Helper()
	if got := b.run(script); got != want {
		b.t.Errorf("%s:\n got %q\nwant %q", script, got, want)
	}
}

// kill returns once init has been reaped.
func (b *box) kill() {
	b.t.Helper()
	check(b.t, unix.Kill(b.Pid(), unix.SIGKILL))
	for deadline := time.Now().Add(time.Minute); unix.Kill(b.Pid(), 0) == nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatal("init was not reaped")
		}
	}
}

// busyboxTree returns a rootfs with nothing but /bin.
func busyboxTree(t testing.TB) string {
	path, err := exec.LookPath("busybox")
	check(t, err)
	program, err := os.ReadFile(path)
	check(t, err)
	root := t.TempDir()
	write(t, root, "bin/busybox", string(program))
	check(t, os.Chmod(filepath.Join(root, "bin/busybox"), 0o755))
	for applet := range strings.FieldsSeq("sh cat ls stat id mv rm mkdir wc hostname") {
		check(t, os.Symlink("busybox", filepath.Join(root, "bin", applet)))
	}
	return root
}

func write(t testing.TB, root, name, content string) string {
	t.Helper()
	path := filepath.Join(root, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
