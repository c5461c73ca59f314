package supervisor

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
)

// A startFailure is init's account of a job that did not start. It is numbers
// only, so that no text of init's reaches a client or the log.
type startFailure struct {
	step  initwire.Step
	errno syscall.Errno
}

func (f startFailure) Error() string {
	return fmt.Sprintf("warden-init failed at step %d of starting the job: %v", f.step, f.errno)
}

// An attempt is what a job was asked to be, in the words of its request.
type attempt struct{ program, dir, user string }

func (f startFailure) explain(a attempt) error {
	user, group, _ := strings.Cut(a.user, ":")
	switch f.step {
	case initwire.StepStdio:
		return fmt.Errorf("make the job's standard streams: %w", f.errno)
	case initwire.StepUser:
		return fault.NotFound.New(fmt.Sprintf("no user %q in the container", user), "name one from its /etc/passwd, or give a number")
	case initwire.StepGroup:
		return fault.NotFound.New(fmt.Sprintf("no group %q in the container", group), "name one from its /etc/group, or give a number")
	case initwire.StepFork:
		return fault.Advise(fault.Exhausted.Of(fault.Container).Errorf("start a process in the container: %w", f.errno),
			"the container is at its pids or memory limit; raise it, or end some processes")
	case initwire.StepSession:
		return fmt.Errorf("give the job a session: %w", f.errno)
	case initwire.StepLimits:
		return fmt.Errorf("set the job's rlimits: %w", f.errno)
	case initwire.StepIdentity:
		return fault.Advise(fault.Invalid.Errorf("become user %q: %w", a.user, f.errno), "a container has the ids below 65536, and vcap's")
	case initwire.StepDir:
		kind := fault.NotFound
		if f.errno == syscall.EACCES {
			kind = fault.Denied
		}
		return kind.Of(fault.File).Errorf("enter directory %q: %w", a.dir, f.errno)
	case initwire.StepExec:
		return explainExec(a.program, f.errno)
	}
	return f
}

// explainExec says why a program did not run.
func explainExec(program string, errno syscall.Errno) error {
	kind, advice := fault.Invalid, ""
	switch errno {
	case syscall.ENOENT:
		kind, advice = fault.NotFound, "it is in no directory of the process's PATH"
		if strings.Contains(program, "/") {
			advice = "the container lacks it, or the interpreter that it names"
		}
	case syscall.EACCES, syscall.EPERM:
		kind, advice = fault.Denied, "it must be a file that the process's user may execute"
	case syscall.ENOEXEC:
		advice = "a script must begin with #!, and a binary must be built for this processor"
	case syscall.EAGAIN:
		kind, advice = fault.Exhausted, "the user has more processes than rlimit nproc allows"
	case syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
		kind = fault.Exhausted
	case syscall.ETXTBSY:
		kind, advice = fault.Unavailable, "something still has it open for writing"
	}
	return fault.Advise(kind.Of(fault.Program).Errorf("exec %q: %w", program, errno), advice)
}
