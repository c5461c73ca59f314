package initd

import (
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// filterListener receives the calls that the seccomp filter hands to init. A
// process has only one, and it is none until the filter is loaded.
var filterListener = none

// confine loads the server's seccomp filter, unless init was started with
// another, and answers the calls that the filter hands to init.
func (d *daemon) confine(filter []byte) error {
	if filterListener == none {
		if err := installFilter(filter, true); err != nil {
			return err
		}
	}
	return d.poller.watch(filterListener, unix.EPOLLIN, func() { answerCall(filterListener) })
}

// confineAtStart loads the filter that init was started with, if any, and leaves
// no_new_privs as it is. Where that is unset, init has CAP_SYS_ADMIN for this one
// call, and gives it up before anything else runs in the container.
func confineAtStart() error {
	if !slices.Contains(os.Args[1:], initwire.FilterArg) {
		return nil
	}
	size, err := unix.Pread(initwire.FilterFD, scratch[:], 0)
	if err != nil {
		return err
	}
	_ = unix.Close(initwire.FilterFD)
	if err := installFilter(scratch[:size], false); err != nil {
		return err
	}
	return dropCapability(unix.CAP_SYS_ADMIN)
}

// dropCapability takes a capability from every thread, and from all that they exec.
func dropCapability(capability uint) error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, uintptr(capability), 0); errno != 0 {
		return errno
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	set, bit := &sets[capability/32], uint32(1)<<(capability%32)
	set.Effective, set.Permitted, set.Inheritable = set.Effective&^bit, set.Permitted&^bit, set.Inheritable&^bit
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return errno
	}
	return nil
}

// installFilter loads a seccomp filter into every thread, for jobs to inherit.
func installFilter(filter []byte, noNewPrivileges bool) error {
	if len(filter) < unix.SizeofSockFilter {
		return unix.EINVAL
	}
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0])),
	}
	listener, errno := loadFilter(&program, noNewPrivileges)
	if errno != 0 {
		return errno
	}
	filterListener = listener
	// A job then waits for init on one CPU, which is quicker. Linux has this since 6.6.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return nil
}

// loadFilter makes two calls on one thread: no_new_privs belongs to a thread
// until TSYNC spreads it. Nothing can reschedule a nosplit function here, and
// LockOSThread would cost a thread.
//
//go:nosplit
func loadFilter(program *unix.SockFprog, noNewPrivileges bool) (listener int, errno unix.Errno) {
	if noNewPrivileges {
		if _, _, errno := syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
			return none, errno
		}
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH |
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := syscall.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
	return int(fd), errno
}
