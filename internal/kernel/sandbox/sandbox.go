package sandbox

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
)

// ErrGone reports that a sandbox's init has ended, and the sandbox with it.
var ErrGone = fault.WrongState.Of(fault.Container).Errorf("the container's init is not running")

// Sandbox is a container's init, held by a pidfd so that it is never mistaken
// for a later process with the same id. No method waits for the container, and
// all are safe for concurrent use.
type Sandbox struct {
	pid   int
	pidfd *os.File
	child bool      // made by Start; reap closes pidfd
	ids   idmap.Map // known only for a child
}

func pin(pid int) (*Sandbox, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) {
		return nil, ErrGone
	}
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	return &Sandbox{pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd")}, nil
}

// reap waits in the runtime's poller, where it holds no thread.
func (s *Sandbox) reap() {
	defer func() { _ = s.pidfd.Close() }()
	conn, err := s.pidfd.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(fd uintptr) bool {
		var info unix.Siginfo
		return !errors.Is(unix.Waitid(unix.P_PIDFD, int(fd), &info, unix.WEXITED, nil), unix.EAGAIN)
	})
}

// Close releases the Sandbox and leaves its processes alone. An init that this
// process started is still reaped when it ends.
func (s *Sandbox) Close() {
	if !s.child {
		_ = s.pidfd.Close()
	}
}

// Pid returns init's process id on the host.
func (s *Sandbox) Pid() int { return s.pid }

// NetNS opens the container's network namespace.
func (s *Sandbox) NetNS() (*os.File, error) { return s.open("ns/net") }

// Root opens the container's root directory, with its mounts.
func (s *Sandbox) Root() (*os.File, error) { return s.open("root") }

// RaiseRlimit raises one of init's hard limits to at least hard, so that it can
// give its jobs as much. Only the host can, and only with CAP_SYS_RESOURCE.
func (s *Sandbox) RaiseRlimit(resource int, hard uint64) error {
	var limit unix.Rlimit
	err := unix.Prlimit(s.pid, resource, nil, &limit)
	if gone := s.checkAlive(); gone != nil {
		return gone
	}
	if err == nil && limit.Max < hard {
		limit.Max = hard
		err = unix.Prlimit(s.pid, resource, &limit, nil)
	}
	return os.NewSyscallError("prlimit", err)
}

// open opens an entry of init's directory in /proc. If init exists afterwards,
// its id was not reused meanwhile.
func (s *Sandbox) open(name string) (*os.File, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/%s", s.pid, name))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return nil, ErrGone
	}
	if gone := s.checkAlive(); gone != nil {
		if err == nil {
			_ = file.Close()
		}
		return nil, gone
	}
	return file, err
}

// checkAlive returns ErrGone if init has ended.
func (s *Sandbox) checkAlive() error {
	return s.withPidfd("pidfd_send_signal", func(fd int) error { return unix.PidfdSendSignal(fd, 0, nil, 0) })
}

// join moves the calling thread to some of the container's namespaces.
func (s *Sandbox) join(namespaces int) error {
	return s.withPidfd("setns", func(fd int) error { return unix.Setns(fd, namespaces) })
}

func (s *Sandbox) withPidfd(call string, fn func(fd int) error) error {
	conn, err := s.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = fn(int(fd)) }); closed != nil || errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return os.NewSyscallError(call, err)
}
