// Package thread runs code that changes its namespaces, root or working
// directory without affecting the rest of the process.
package thread

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Keep the main thread for the main goroutine. Callers of Run and libcontainer
// both move a thread into a container and count on it to end there, but the main
// thread never ends: it would hold that container's mounts for good, and
// /proc/self would describe them.
func init() { runtime.LockOSThread() }

// Run runs fn on a thread that ends with it. The thread has its own
// root, working directory and umask (022), and fn may move it to any namespace.
func Run(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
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
