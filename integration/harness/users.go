package harness

import (
	"context"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/client"
)

// Restricted gives the server a restricted socket, at [Host.RestrictedSocket].
func Restricted() Option {
	return func(m *machine) { m.settings["server.restricted_socket"] = m.RestrictedSocket() }
}

// RestrictedSocket is a path that is good in the test and on the host.
func (m *machine) RestrictedSocket() string {
	return filepath.Join(filepath.Dir(m.Socket), "restricted.sock")
}

// DialAs connects to the restricted socket as a process with that uid would.
func (h *Host) DialAs(uid uint32) (conn net.Conn, err error) {
	err = onDisposableThread(func() (err error) {
		// The raw call changes this thread alone.
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			return errno
		}
		conn, err = net.Dial("unix", h.RestrictedSocket())
		return err
	})
	return conn, err
}

// ClientAs is [Host.Client] for a user of the restricted socket.
func (h *Host) ClientAs(uid uint32) *client.Client {
	c := client.NewWithDialer(func(context.Context) (net.Conn, error) { return h.DialAs(uid) })
	h.t.Cleanup(func() { _ = c.Close() })
	return c
}

// CommandAs is [Namespace.Command] without root, and with the restricted socket in WARDEN_SOCKET.
func (h *Host) CommandAs(uid uint32, program string, args ...string) *exec.Cmd {
	return h.Command("setpriv", h.setprivArgs(uid, program, args)...)
}

// ExecAs is to [Host.CommandAs] as [Namespace.Exec] is to Command.
func (h *Host) ExecAs(uid uint32, program string, args ...string) Result {
	h.t.Helper()
	return h.Exec("setpriv", h.setprivArgs(uid, program, args)...)
}

func (h *Host) setprivArgs(uid uint32, program string, args []string) []string {
	id := strconv.FormatUint(uint64(uid), 10)
	return append([]string{"--reuid", id, "--regid", id, "--clear-groups", "env", "WARDEN_SOCKET=" + h.RestrictedSocket(), program}, args...)
}
