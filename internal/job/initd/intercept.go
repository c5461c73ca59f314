package initd

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// An interceptedCall is a job's system call that the seccomp filter has handed
// to init. The job waits until it is answered.
type interceptedCall struct {
	listener int
	notification
}

// notification is struct seccomp_notif.
type notification struct {
	id         uint64
	pid, flags uint32
	number     int32
	_          [12]byte // the ABI and the instruction's address
	args       [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id     uint64
	result int64
	errno  int32 // negative
	flags  uint32
}

// addFD is struct seccomp_notif_addfd.
type addFD struct {
	id                        uint64
	flags, source, _, fdFlags uint32
}

// answerCall answers one call that waits on the filter's listener.
func answerCall(listener int) {
	// Receiving would block if the poller woke this handler for nothing.
	ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	if n, _ := unix.Poll(ready, 0); n != 1 || ready[0].Revents&unix.POLLIN == 0 {
		return
	}
	c := interceptedCall{listener: listener}
	if c.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification)) != nil {
		return // the caller was interrupted or killed
	}
	if c.number == unix.SYS_SYSINFO {
		c.answerSysinfo()
	} else if err := c.answerSocketcall(); err != nil {
		c.respond(response{errno: -int32(errnoOf(err))})
	}
}

func (c *interceptedCall) respond(r response) {
	r.id = c.id
	_ = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // fails only if the caller is gone
}

// respondWithFD ends the call with a copy of fd, in the caller, as its result.
func (c *interceptedCall) respondWithFD(fd int, fdFlags uint32) error {
	add := addFD{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), fdFlags: fdFlags}
	return c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
}

func (c *interceptedCall) ioctl(request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.listener), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// A memoryCopy is process_vm_readv or process_vm_writev.
type memoryCopy func(pid int, local []unix.Iovec, remote []unix.RemoteIovec, flags uint) (int, error)

// copyValue copies between value and an address of the process pid.
func copyValue[T any](direction memoryCopy, pid uint32, address uint64, value *T) error {
	size := int(unsafe.Sizeof(*value))
	local := []unix.Iovec{{Base: (*byte)(unsafe.Pointer(value))}}
	local[0].SetLen(size)
	n, err := direction(int(pid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if err == nil && n < size {
		return unix.EFAULT
	}
	return err
}
