package seccomp

import (
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// absent stands for a call that an ABI does not have.
const absent = -1

// A rule intercepts a system call. It has a number for the 32-bit x86 ABI too,
// because any process on amd64 can use that one.
type rule struct {
	native, i386 int
	// errno is what the call fails with; 0 means EPERM.
	errno unix.Errno
	// toInit hands the call to warden-init, which answers in the kernel's place.
	toInit bool
	// If one of these is set, the rule applies only when its first argument
	// has one of the flags, or equals the value.
	flags, value uint32
	// If bypass is set, a call with that second argument is allowed.
	bypass uint32
	// If modeArg is set, the rule applies only when that argument, counted from 0,
	// has a setuid or setgid bit. With openArg, those flags must also create a file.
	modeArg, openArg uint32
}

// socketcallSocket is SYS_SOCKET in linux/net.h.
const socketcallSocket = 1

var rules = [...]rule{
	// A user namespace would give a job every capability, and with them a large
	// part of the kernel. clone3 keeps its flags in memory, out of a filter's
	// sight; libc falls back to clone.
	{native: unix.SYS_CLONE, i386: 120, flags: unix.CLONE_NEWUSER},
	{native: unix.SYS_UNSHARE, i386: 310, flags: unix.CLONE_NEWUSER},
	{native: unix.SYS_CLONE3, i386: 435, errno: unix.ENOSYS},
	{native: unix.SYS_SETNS, i386: 346},

	// No namespace confines vsock, and AF_ALG loads modules. socketcall hides
	// the family as clone3 hides flags, but 32-bit Go and glibc do not fall back,
	// so init makes their sockets.
	{native: unix.SYS_SOCKET, i386: 359, value: unix.AF_VSOCK, errno: unix.EAFNOSUPPORT},
	{native: unix.SYS_SOCKET, i386: 359, value: unix.AF_ALG, errno: unix.EAFNOSUPPORT},
	{native: absent, i386: 102, value: socketcallSocket, toInit: true},

	// The kernel would report the host's memory, and init reports the limit.
	{native: unix.SYS_SYSINFO, i386: absent, toInit: true, bypass: initwire.DirectSysinfo},

	// io_uring makes calls that no filter sees.
	{native: unix.SYS_IO_URING_SETUP, i386: 425, errno: unix.ENOSYS},
	{native: unix.SYS_IO_URING_ENTER, i386: 426, errno: unix.ENOSYS},
	{native: unix.SYS_IO_URING_REGISTER, i386: 427, errno: unix.ENOSYS},

	// Open to unprivileged users, and shared with the host or a way into it.
	{native: unix.SYS_ADD_KEY, i386: 286},
	{native: unix.SYS_KEYCTL, i386: 288},
	{native: unix.SYS_REQUEST_KEY, i386: 287},
	{native: unix.SYS_BPF, i386: 357},
	{native: unix.SYS_PERF_EVENT_OPEN, i386: 336},
	{native: unix.SYS_USERFAULTFD, i386: 374},
	{native: unix.SYS_SYSLOG, i386: 103},
	{native: unix.SYS_QUOTACTL, i386: 131},
	{native: unix.SYS_QUOTACTL_FD, i386: 443},

	// These need capabilities that jobs lack. The filter is a second lock.
	{native: unix.SYS_MOUNT, i386: 21},
	{native: unix.SYS_UMOUNT2, i386: 52},
	{native: unix.SYS_PIVOT_ROOT, i386: 217},
	{native: unix.SYS_FSOPEN, i386: 430},
	{native: unix.SYS_FSCONFIG, i386: 431},
	{native: unix.SYS_FSMOUNT, i386: 432},
	{native: unix.SYS_FSPICK, i386: 433},
	{native: unix.SYS_MOVE_MOUNT, i386: 429},
	{native: unix.SYS_OPEN_TREE, i386: 428},
	{native: unix.SYS_OPEN_TREE_ATTR, i386: 467},
	{native: unix.SYS_MOUNT_SETATTR, i386: 442},
	{native: unix.SYS_OPEN_BY_HANDLE_AT, i386: 342},
	{native: unix.SYS_INIT_MODULE, i386: 128},
	{native: unix.SYS_FINIT_MODULE, i386: 350},
	{native: unix.SYS_DELETE_MODULE, i386: 129},
	{native: unix.SYS_KEXEC_LOAD, i386: 283},
	{native: unix.SYS_KEXEC_FILE_LOAD, i386: absent},
	{native: unix.SYS_REBOOT, i386: 88},
	{native: unix.SYS_SWAPON, i386: 87},
	{native: unix.SYS_SWAPOFF, i386: 115},
	{native: unix.SYS_ACCT, i386: 51},
	{native: unix.SYS_SETTIMEOFDAY, i386: 79},
	{native: unix.SYS_CLOCK_SETTIME, i386: 264},
}
