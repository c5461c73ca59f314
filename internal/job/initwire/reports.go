package initwire

import "syscall"

// Welcome answers [Hello].
type Welcome struct {
	Supported, Required Mask
	// Hard holds init's hard limits, above which it cannot set a job's.
	Hard Rlimits
	// Errno says why the seccomp filter did not load. Init then starts no job.
	Errno syscall.Errno
}

func (m *Welcome) fields(c *codec) {
	number(c, &m.Supported)
	number(c, &m.Required)
	numbers(c, m.Hard[:])
	number(c, &m.Errno)
}

// Running names a job that an earlier connection started and that still runs.
type Running struct{ Job uint32 }

func (m *Running) fields(c *codec) { number(c, &m.Job) }

// CaughtUp says that init knows no jobs but those it has just reported.
type CaughtUp struct{}

func (*CaughtUp) fields(*codec) {}

// Started says that a job's program runs or, if Failed is set, that there is no
// such job after all.
type Started struct {
	Job    uint32
	Failed Step
	Errno  syscall.Errno
	// Pid is that of the top process, in the container. An older init leaves it out.
	Pid uint32
}

func (m *Started) fields(c *codec) {
	number(c, &m.Job)
	number(c, &m.Failed)
	number(c, &m.Errno)
	addedNumber(c, &m.Pid)
}

// Output answers [Watch].
type Output struct{ Job uint32 }

func (m *Output) fields(c *codec) { number(c, &m.Job) }

// Exited says how a job ended. Its spools are complete by then.
type Exited struct {
	Job                      uint32
	Code, Signal             uint8
	TimedOut, OutputExceeded bool
	// SpoolErrno says why some output could not be stored.
	SpoolErrno syscall.Errno
}

func (m *Exited) fields(c *codec) {
	number(c, &m.Job)
	number(c, &m.Code)
	number(c, &m.Signal)
	flag(c, &m.TimedOut)
	flag(c, &m.OutputExceeded)
	number(c, &m.SpoolErrno)
}

// Done answers a [Call].
type Done struct {
	Seq   uint32
	Errno syscall.Errno
}

func (m *Done) fields(c *codec) {
	number(c, &m.Seq)
	number(c, &m.Errno)
}
