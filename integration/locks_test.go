//go:build !guest

package integration_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

const lockingUser = 65534

// holdLock has a user lock a file, as flock(1) does, until release is called.
func holdLock(t *testing.T, uid uint32, path string) (release func()) {
	t.Helper()
	cmd := exec.Command("flock", "--no-fork", path, "sh", "-c", "echo; exec cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	input, output := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	mustDo(t, cmd.Start())
	release = func() { _, _ = input.Close(), cmd.Wait() }
	t.Cleanup(release)
	must(output.Read(make([]byte, 1)))(t)
	return release
}

// listenAs listens on a Unix socket as another user.
func listenAs(t *testing.T, uid uintptr, path string) {
	t.Helper()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so the thread ends with its new user.
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid); errno != 0 {
			result <- errno
			return
		}
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err == nil {
			listener.SetUnlinkOnClose(false)
			t.Cleanup(func() { _ = listener.Close() })
		}
		result <- err
	}()
	mustDo(t, <-result)
}

func TestOnlyAServerKeepsAServerOut(t *testing.T) {
	h := harness.New(t, onBusybox(t))
	mustDo(t, os.Mkdir(h.Depot, 0o755))

	// Earlier releases lock the depot's directory and nothing else.
	release := holdLock(t, 0, h.Depot)
	mustFail(t, h.TryStart(), "is held by another server")
	release()

	release = holdLock(t, lockingUser, h.Depot)
	holdLock(t, lockingUser, h.Socket+".lock")
	h.Sh(`echo mine >"$1"; chown 65534 "$1"`, h.Socket)
	h.Start()
	if kept := must(filepath.Glob(h.Socket + ".??????????*"))(t); len(kept) != 1 || string(must(os.ReadFile(kept[0]))(t)) != "mine\n" {
		t.Errorf("the user's file became %v", kept)
	}
	second := filepath.Join(h.Dir, "second.yml")
	mustDo(t, os.WriteFile(second, []byte("server: {unix_domain_path: /tmp/second, container_depot_path: "+h.Depot+"}"), 0o644))
	if got := h.Exec(harness.Binary("wardend"), "--config", second); !strings.Contains(got.Stderr, "depot "+h.Depot+" is held by another server") {
		t.Errorf("a second server gave %v", got)
	}

	release()
	harness.WaitFor(t, "the server to hold the lock that earlier releases take", func() bool {
		return h.Exec("flock", "--nonblock", h.Depot, "true").Status == 1
	})
	h.Drain()
	if got := h.Exec("setpriv", "--reuid=65534", "flock", "--nonblock", h.Depot, "true"); !strings.Contains(got.Stderr, "Permission denied") {
		t.Errorf("a user's attempt at the lock gave %v", got)
	}

	listenAs(t, lockingUser, h.Socket)
	h.Launch()
	harness.WaitFor(t, "the server's own socket", func() bool {
		var socket unix.Stat_t
		return unix.Stat(h.Socket, &socket) == nil && socket.Uid == 0 && h.Client().Ping(h.Context()) == nil
	})
	h.Create(nil).Output("true")
}
