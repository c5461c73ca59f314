package initd

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// sigsetSize is the size of the kernel's sigset_t.
const sigsetSize = 8

// A sigaction is the kernel's struct of that name, which begins with the handler.
type sigaction struct {
	handler uintptr
	_       [3]uint64
}

var (
	// defaultAction is SIG_DFL.
	defaultAction sigaction
	// ignoreAction is SIG_IGN.
	ignoreAction = sigaction{handler: 1}
	// runtimeAction is how the Go runtime had TERM handled. Its flags and its
	// restorer suit any handler that takes a siginfo.
	runtimeAction sigaction
)

// ignoreSignals undoes the Go runtime's handlers, which would exit on a TERM or a
// SEGV from any root job. The default action is not enough, even for PID 1: a signal
// that comes while the first thread blocks it goes to another thread, and is fatal.
func ignoreSignals() error {
	if err := swapAction(unix.SIGTERM, nil, &runtimeAction); err != nil {
		return err
	}
	for sig := unix.Signal(1); sig <= 8*sigsetSize; sig++ {
		if sig == unix.SIGKILL || sig == unix.SIGSTOP {
			continue
		}
		action := &ignoreAction
		if sig == unix.SIGCHLD {
			action = &defaultAction // To ignore it would discard the jobs' statuses.
		}
		if err := swapAction(sig, action, nil); err != nil {
			return err
		}
	}
	return nil
}

func swapAction(sig unix.Signal, action, old *sigaction) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(old)), sigsetSize, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
