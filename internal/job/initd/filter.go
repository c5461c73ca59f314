package initd

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// confine loads a seccomp filter into every thread, for jobs to inherit, and
// answers the calls that the filter hands to init.
func (d *daemon) confine(filter []byte) error {
	if len(filter) < unix.SizeofSockFilter {
		return unix.EINVAL
	}
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0])),
	}
	listener, errno := loadFilter(&program)
	if errno != 0 {
		return errno
	}
	return d.poller.watch(listener, unix.EPOLLIN, func() { answerCall(listener) })
}

// loadFilter makes two calls on one thread: no_new_privs belongs to a thread
// until TSYNC spreads it. Nothing can reschedule a nosplit function here, and
// LockOSThread would cost a thread.
//
//go:nosplit
func loadFilter(program *unix.SockFprog) (listener int, errno unix.Errno) {
	if _, _, errno := syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return none, errno
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH |
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
	return int(fd), errno
}
