// Package sigmask keeps the signals that are sent to the server's process group
// from ending its children.
//
// A terminal's ^C, or kill with a negative pid, reaches every member of the
// group. The server then drains, and the requests that it finishes still need
// their children. Setpgid is not enough: a child is a member from the fork until
// it has made that call, and libraries that start programs do not make it.
package sigmask

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Blocked calls start on a thread that blocks the signals which the server
// outlives. A process that start forks inherits the mask and keeps it through
// exec, so it must be ended with SIGKILL.
func Blocked(start func() error) error {
	var blocked, previous unix.Sigset_t
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGUSR2, unix.SIGTERM} {
		blocked.Val[0] |= 1 << (signal - 1)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &previous); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &previous, nil) }()
	return start()
}
