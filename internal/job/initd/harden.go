package initd

import (
	"math"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// harden puts init beyond the reach of its jobs.
func harden() error {
	runtime.GOMAXPROCS(1)
	tuneHeap()
	unix.Umask(0o022)
	// prlimit on another process needs all three of its group ids to be the
	// caller's. This must come before the handlers go: it signals each thread.
	if err := syscall.Setresgid(-1, -1, 1); err != nil {
		return failed("set the saved group id", err)
	}
	if err := confineAtStart(); err != nil { // This signals each thread too.
		return failed("load the seccomp filter", err)
	}
	// A privileged job lacks CAP_SYS_PTRACE, so this closes ptrace,
	// /proc/1/mem and /proc/1/fd to it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return failed("become non-dumpable", err)
	}
	if err := unix.CloseRange(initwire.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return failed("hide inherited descriptors", err)
	}
	if err := ignoreSignals(); err != nil {
		return failed("reset signals", err)
	}
	if err := makeThreads(); err != nil {
		return failed("make threads", err)
	}
	return nil
}

// makeThreads has the runtime make all the threads that it will want, by
// blocking that many goroutines at once. It keeps idle threads for good, but
// dies if it cannot make one, as under a full pids limit. Init has two
// goroutines that block; the other threads serve the scheduler.
func makeThreads() error {
	var gate [2]int
	if err := unix.Pipe2(gate[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	var passed sync.WaitGroup
	for range initwire.Threads - 2 { // this goroutine has one, and sysmon another
		blocking := make(chan struct{})
		passed.Go(func() {
			close(blocking)
			_, _ = unix.Read(gate[0], scratch[:1]) // ends at EOF
		})
		// With one P, this goroutine resumes only on another thread.
		<-blocking
	}
	closeFD(&gate[1])
	passed.Wait()
	closeFD(&gate[0])
	return nil
}
