package initd

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// verdictSize is the size of a child's last words: a step and an errno.
const verdictSize = 8

// A child is everything that a forked process needs until it execs, in the form
// that the kernel takes. Package syscall cannot set limits or an OOM score in
// between, and would have init wait for the exec.
type child struct {
	stdio       [3]int
	verdict     int
	terminal    bool
	limits      [len(initwire.Rlimits{})]unix.Rlimit
	uid, gid    uint32
	groups      []uint32
	paths, dirs []*byte // each list ends with nil
	args, env   []*byte
	lastWords   [2]uint32
	noSignals   uint64
}

// The kernel kills the process with the highest score first: a job, not init.
const (
	oomScorePath = "/proc/self/oom_score_adj" + nul
	oomScore     = "1000"
)

// fork starts p. Whether its exec worked is heard later.
func (j *job) fork(p *program, stdio [3]int, terminal bool) failure {
	var verdict [2]int
	if err := unix.Pipe2(verdict[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return failAt(initwire.StepStdio, err)
	}
	defer closeFD(&verdict[1])
	j.verdict = verdict[0]
	if err := j.d.poller.watch(j.verdict, unix.EPOLLIN, j.hearVerdict); err != nil {
		return failAt(initwire.StepStdio, err)
	}
	c := child{
		stdio: stdio, verdict: verdict[1], terminal: terminal,
		uid: p.user.uid, gid: p.user.gid, groups: p.user.groups,
		paths: pointers(p.paths), dirs: pointers(p.dirs), args: pointers(p.args), env: pointers(p.env),
	}
	for resource, hard := range hardLimits() {
		limit := min(j.launch.Rlimits[resource], hard)
		c.limits[resource] = unix.Rlimit{Cur: limit, Max: limit}
	}
	pid, errno := c.fork()
	if errno != 0 {
		return failure{initwire.StepFork, errno}
	}
	j.pid = int(pid)
	return failure{}
}

func pointers(strings []string) []*byte {
	list := make([]*byte, len(strings)+1)
	for i, s := range strings {
		list[i] = unsafe.StringData(s)
	}
	return list
}

// fork returns only in the parent. The child has one thread and no runtime, so
// from here on nothing may allocate, grow the stack or write a pointer.
//
//go:nosplit
//go:norace
func (c *child) fork() (pid uintptr, errno unix.Errno) {
	flags, stack := uintptr(unix.SIGCHLD), uintptr(0)
	if runtime.GOARCH == "s390x" {
		flags, stack = stack, flags
	}
	if pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, flags, stack, 0, 0, 0, 0); pid != 0 || errno != 0 {
		return pid, errno
	}
	step, errno := c.become()
	c.lastWords = [2]uint32{uint32(step), uint32(errno)}
	_ = call(unix.SYS_WRITE, uintptr(c.verdict), uintptr(unsafe.Pointer(&c.lastWords)), verdictSize, 0)
	for {
		_ = call(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
}

// become turns the child into the job, or says why it could not.
//
//go:nosplit
//go:norace
func (c *child) become() (initwire.Step, unix.Errno) {
	// Best effort: without it the job is merely no likelier a victim than init.
	if fd, _, errno := syscall.RawSyscall6(unix.SYS_OPENAT, 0, address(oomScorePath), unix.O_WRONLY|unix.O_CLOEXEC, 0, 0, 0); errno == 0 {
		_ = call(unix.SYS_WRITE, fd, address(oomScore), uintptr(len(oomScore)), 0)
	}
	_ = call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.noSignals)), 0, sigsetSize)
	if errno := call(unix.SYS_SETSID, 0, 0, 0, 0); errno != 0 {
		return initwire.StepSession, errno
	}
	for target := range c.stdio {
		if errno := call(unix.SYS_DUP3, uintptr(c.stdio[target]), uintptr(target), 0, 0); errno != 0 {
			return initwire.StepStdio, errno
		}
	}
	if c.terminal {
		if errno := call(unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0, 0); errno != 0 {
			return initwire.StepSession, errno
		}
	}
	for resource := range c.limits {
		if errno := call(unix.SYS_PRLIMIT64, 0, uintptr(resource), uintptr(unsafe.Pointer(&c.limits[resource])), 0); errno != 0 {
			return initwire.StepLimits, errno
		}
	}
	uid, gid := uintptr(c.uid), uintptr(c.gid)
	errno := call(unix.SYS_SETGROUPS, uintptr(len(c.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(c.groups))), 0, 0)
	if errno == 0 {
		errno = call(unix.SYS_SETRESGID, gid, gid, gid, 0)
	}
	if errno == 0 {
		errno = call(unix.SYS_SETRESUID, uid, uid, uid, 0)
	}
	if errno != 0 {
		return initwire.StepIdentity, errno
	}
	for _, dir := range c.dirs {
		if dir == nil {
			return initwire.StepDir, errno
		}
		if errno = call(unix.SYS_CHDIR, uintptr(unsafe.Pointer(dir)), 0, 0, 0); errno == 0 {
			break
		}
	}
	// As in execvp, a file that may not be run does not end the search.
	reason := unix.ENOENT
	for _, path := range c.paths {
		if path == nil {
			break
		}
		switch errno := call(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), list(c.args), list(c.env), 0); errno {
		case unix.ENOENT, unix.ENOTDIR:
		case unix.EACCES:
			reason = errno
		default:
			return initwire.StepExec, errno
		}
	}
	return initwire.StepExec, reason
}

// call may be given addresses because nothing moves or is collected in the child.
//
//go:nosplit
//go:norace
func call(trap, a1, a2, a3, a4 uintptr) unix.Errno {
	_, _, errno := syscall.RawSyscall6(trap, a1, a2, a3, a4, 0, 0)
	return errno
}

//go:nosplit
//go:norace
func address(s string) uintptr { return uintptr(unsafe.Pointer(unsafe.StringData(s))) }

//go:nosplit
//go:norace
func list(l []*byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(l))) }
