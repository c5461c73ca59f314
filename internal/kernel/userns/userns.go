// Package userns makes user namespaces that no process lives in.
package userns

/*
#define _GNU_SOURCE
#include <errno.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef SYS_setresuid32
#define SETRESUID SYS_setresuid32
#else
#define SETRESUID SYS_setresuid
#endif

// The raw system call changes this task alone; libc's would signal every
// thread of the parent, whose memory it shares.
static int enter_and_exit(void *owner) {
	if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 ||
	    syscall(SETRESUID, -1, *(uid_t *)owner, -1) < 0 ||
	    unshare(CLONE_NEWUSER) < 0)
		return errno;
	return 0;
}

// Signals are blocked so that no Go handler runs on the child's stack.
static pid_t spawn(uid_t owner) {
	_Alignas(16) char stack[32768];
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	pid_t pid = clone(enter_and_exit, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES, &owner);
	int err = errno;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return pid < 0 ? -err : pid;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// New returns a user namespace with the given maps. What its processes use of
// the kernel's per-user allowances (inotify instances, pending signals,
// message queues) is charged to the host uid owner.
//
// Only a process can make a user namespace. os/exec would copy the server's
// page tables for that one, so a few lines of C make a child that shares them
// and exits at once; its zombie holds the namespace until it is reaped. The
// child's change of uid leaves this process non-dumpable.
func New(owner uint32, uids, gids []syscall.SysProcIDMap) (*os.File, error) {
	pid := int(C.spawn(C.uid_t(owner)))
	if pid < 0 {
		return nil, fmt.Errorf("make a user namespace: clone: %w", syscall.Errno(-pid))
	}
	ns, err := adopt("/proc/"+strconv.Itoa(pid), uids, gids)
	if refused := reap(pid); refused != nil {
		if ns != nil {
			_ = ns.Close()
		}
		return nil, fault.Advise(fault.Unavailable.Errorf("make a user namespace: %w", refused),
			"the kernel must allow user namespaces: see the sysctl user.max_user_namespaces")
	}
	if err != nil {
		return nil, fmt.Errorf("make a user namespace: %w", err)
	}
	return ns, nil
}

func adopt(proc string, uids, gids []syscall.SysProcIDMap) (*os.File, error) {
	if err := os.WriteFile(proc+"/uid_map", format(uids), 0); err != nil {
		return nil, err
	}
	if err := os.WriteFile(proc+"/gid_map", format(gids), 0); err != nil {
		return nil, err
	}
	return os.Open(proc + "/ns/user")
}

func format(ranges []syscall.SysProcIDMap) []byte {
	var text []byte
	for _, r := range ranges {
		text = fmt.Appendf(text, "%d %d %d\n", r.ContainerID, r.HostID, r.Size)
	}
	return text
}

// reap returns the error that the child exited with.
func reap(pid int) error {
	var status unix.WaitStatus
	for {
		_, err := unix.Wait4(pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case status.ExitStatus() > 0:
			return syscall.Errno(status.ExitStatus())
		default:
			return nil
		}
	}
}
