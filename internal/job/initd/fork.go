package initd

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// startReportSize is the size of a child's report of a failure: a step and an errno.
const startReportSize = 8

// A child is everything that a forked process needs until it execs, in the form
// that the kernel takes. Package syscall cannot set limits or an OOM score in
// between, and would have init wait for the exec.
type child struct {
	stdio       [3]int
	startPipe   int
	terminal    bool
	limits      [len(initwire.Rlimits{})]unix.Rlimit
	marker      unix.Rlimit // zero for a job whose descendants are left alone
	uid, gid    uint32
	groups      []uint32
	paths, dirs []*byte // each list ends with nil
	args, env   []*byte
	failure     [2]uint32
	// Sets of signals: none, TERM alone, and those that the forking thread blocks.
	noSignals, term, blocked uint64
}

// The kernel kills the process with the highest score first: a job, not init.
const (
	oomScorePath = "/proc/self/oom_score_adj" + nul
	oomScore     = "1000"
)

// fork starts p. Whether its exec worked is read from a pipe later.
func (j *job) fork(p *program, stdio [3]int, terminal bool) failure {
	var startPipe [2]int
	if err := unix.Pipe2(startPipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return failAt(initwire.StepStdio, err)
	}
	defer closeFD(&startPipe[1])
	j.startPipe = startPipe[0]
	if err := j.d.poller.watch(j.startPipe, unix.EPOLLIN, j.readStartReport); err != nil {
		return failAt(initwire.StepStdio, err)
	}
	c := child{
		stdio: stdio, startPipe: startPipe[1], terminal: terminal, term: 1 << (unix.SIGTERM - 1),
		uid: p.user.uid, gid: p.user.gid, groups: p.user.groups,
		paths: pointers(p.paths), dirs: pointers(p.dirs), args: pointers(p.args), env: pointers(p.env),
	}
	for resource, hard := range hardLimits() {
		limit := min(j.launch.Rlimits[resource], hard)
		if p.raisable&(1<<resource) == 0 {
			hard = limit
		}
		c.limits[resource] = unix.Rlimit{Cur: limit, Max: hard}
	}
	if j.timer != none || j.service != nil {
		c.marker = unix.Rlimit{Cur: j.marker(), Max: j.marker()}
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
	// A TERM for the child must not run init's handler, which would shut init down.
	_ = call(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, uintptr(unsafe.Pointer(&c.term)), uintptr(unsafe.Pointer(&c.blocked)), sigsetSize)
	if pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, flags, stack, 0, 0, 0, 0); pid != 0 || errno != 0 {
		_ = call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.blocked)), 0, sigsetSize)
		return pid, errno
	}
	step, errno := c.exec()
	c.failure = [2]uint32{uint32(step), uint32(errno)}
	_ = call(unix.SYS_WRITE, uintptr(c.startPipe), uintptr(unsafe.Pointer(&c.failure)), startReportSize, 0)
	for {
		_ = call(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
}

// exec turns the child into the job, or says why it could not.
//
//go:nosplit
//go:norace
func (c *child) exec() (initwire.Step, unix.Errno) {
	// Best effort: without it the job is merely no likelier a victim than init.
	if fd, _, errno := syscall.RawSyscall6(unix.SYS_OPENAT, 0, address(oomScorePath), unix.O_WRONLY|unix.O_CLOEXEC, 0, 0, 0); errno == 0 {
		_ = call(unix.SYS_WRITE, fd, address(oomScore), uintptr(len(oomScore)), 0)
	}
	// An exec would leave ignored what init ignores. The call fails for KILL and STOP.
	for sig := uintptr(1); sig <= 8*sigsetSize; sig++ {
		_ = call(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&defaultAction)), 0, sigsetSize)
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
	if c.marker.Max != 0 {
		// If the host has set a lower limit, the timeout reaches only the job's group.
		_ = call(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_RTTIME, uintptr(unsafe.Pointer(&c.marker)), 0)
	}
	// Init was started without huge pages, to keep it small. Jobs get the host's policy.
	_ = call(unix.SYS_PRCTL, unix.PR_SET_THP_DISABLE, 0, 0, 0)
	// Only init may read the memory of any process. The exec takes the
	// capability from a privileged job once it has left the bounding set.
	if errno := call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, unix.CAP_SYS_PTRACE, 0, 0); errno != 0 {
		return initwire.StepIdentity, errno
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

// call may be given addresses because no stack moves inside a nosplit function,
// and nothing is collected in the child.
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
