package initd

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// 32-bit x86 programs ask for a socket through socketcall, which passes the
// address family in memory, where a seccomp filter cannot read it. The filter
// therefore hands that call to init. Init makes the socket with the native call,
// which the same filter does check, and puts it among the caller's descriptors.
// A caller that changes its memory meanwhile gains nothing, since its own call
// never runs.

// notification is struct seccomp_notif.
type notification struct {
	id         uint64
	pid, flags uint32
	_          [16]byte // the call's number, ABI and address
	args       [6]uint64
}

// notificationReply is struct seccomp_notif_resp.
type notificationReply struct {
	id    uint64
	_     int64
	errno int32 // negative
	_     uint32
}

// notificationFD is struct seccomp_notif_addfd.
type notificationFD struct {
	id                        uint64
	flags, source, _, fdFlags uint32
}

// answerSocketcall answers one call that waits on the filter's listener.
func answerSocketcall(listener int) {
	// Receiving would block if the poller woke this handler for nothing.
	ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	if n, _ := unix.Poll(ready, 0); n != 1 || ready[0].Revents&unix.POLLIN == 0 {
		return
	}
	var call notification
	if seccompIoctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != nil {
		return // the caller was interrupted or killed
	}
	if err := giveSocket(listener, &call); err != nil {
		reply := notificationReply{id: call.id, errno: -int32(errnoOf(err))}
		_ = seccompIoctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) // fails only if the caller is gone
	}
}

func giveSocket(listener int, call *notification) error {
	var args struct{ family, kind, protocol int32 }
	const size = int(unsafe.Sizeof(args))
	local := []unix.Iovec{{Base: (*byte)(unsafe.Pointer(&args))}}
	local[0].SetLen(size)
	remote := []unix.RemoteIovec{{Base: uintptr(uint32(call.args[1])), Len: size}}
	if n, err := unix.ProcessVMReadv(int(call.pid), local, remote, 0); err != nil {
		return err
	} else if n < size {
		return unix.EFAULT
	}
	fd, err := unix.Socket(int(args.family), int(args.kind)|unix.SOCK_CLOEXEC, int(args.protocol))
	if err != nil {
		return err
	}
	defer closeFD(&fd)
	// This also ends the call, with the new descriptor as its result.
	add := notificationFD{
		id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), fdFlags: uint32(args.kind & unix.SOCK_CLOEXEC),
	}
	return seccompIoctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
}

func seccompIoctl(listener int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
