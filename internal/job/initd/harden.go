package initd

import (
	"math"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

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
	// Root in the container lacks CAP_SYS_PTRACE, so this closes ptrace,
	// /proc/1/mem and /proc/1/fd to it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return failed("become non-dumpable", err)
	}
	if err := unix.CloseRange(initwire.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return failed("hide inherited descriptors", err)
	}
	if err := resetSignals(); err != nil {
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

// confine loads a seccomp filter into every thread, for jobs to inherit.
func confine(filter []byte) error {
	if len(filter) < unix.SizeofSockFilter {
		return unix.EINVAL
	}
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0])),
	}
	if errno := loadFilter(&program); errno != 0 {
		return errno
	}
	return nil
}

// loadFilter makes two calls on one thread: no_new_privs belongs to a thread
// until TSYNC spreads it. Nothing can reschedule a nosplit function here, and
// LockOSThread would cost a thread.
//
//go:nosplit
func loadFilter(program *unix.SockFprog) unix.Errno {
	if _, _, errno := syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	_, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
	return errno
}
