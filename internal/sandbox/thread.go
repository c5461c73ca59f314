package sandbox

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// onOwnThread runs fn on a thread that ends with it. The thread has its own
// root, working directory and umask (022), and fn may move it to any namespace.
func onOwnThread(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self describes it. While
			// it is held here, the next goroutine must land on another.
			defer runtime.UnlockOSThread()
			done <- onOwnThread(fn)
			return
		}
		defer func() {
			// The caller's own recovery cannot reach this goroutine.
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("panic: %v", cause)
			}
		}()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
			return
		}
		unix.Umask(0o022)
		done <- fn()
	}()
	return <-done
}
