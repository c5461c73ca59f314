package initd

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A job is a top process and its standard streams.
type job struct {
	d      *daemon
	launch *initwire.Launch
	// pid stays the job's until it has ended, because only init can reap it.
	pid int
	// The child closes startPipe by its exec, or writes to it why it failed.
	startPipe int
	timer     int
	// slave keeps the job's terminal from reading as closed between one open and the next.
	slave   int
	output  [2]stream
	input   input
	watched bool // the server waits to hear of new output
	ended   bool
	exit    initwire.Exited
}

// A failure is why a job did not start. The zero value is success.
type failure struct {
	step  initwire.Step
	errno unix.Errno
}

func failAt(step initwire.Step, err error) failure {
	if err == nil {
		return failure{}
	}
	return failure{step, errnoOf(err)}
}

func (f failure) failed() bool { return f.step != initwire.StepNone }

// start makes a job and has run fork its process.
func (d *daemon) start(launch *initwire.Launch, needs initwire.Mask, files []int, run func(*job) failure) {
	j := &job{d: d, launch: launch, startPipe: none, timer: none, slave: none, exit: initwire.Exited{Job: launch.Job}}
	j.input = input{job: j, fd: none}
	for i := range j.output {
		j.output[i] = stream{job: j, source: none, spool: none}
	}
	var f failure
	switch {
	case d.features&needs == 0:
		f = failAt(initwire.StepFeature, unix.ENOSYS)
	case len(files) != initwire.MaxFiles: // the kernel drops those that do not fit
		f = failAt(initwire.StepStdio, unix.EMFILE)
	default:
		j.output[0].spool, j.output[1].spool = take(files, 0), take(files, 1)
		f = run(j)
	}
	if f.failed() {
		j.abandon(f)
		return
	}
	d.jobs[launch.Job], d.running[j.pid] = j, j
	d.wakeReaper()
}

// abandon undoes a job whose program never ran.
func (j *job) abandon(f failure) {
	j.closeControls()
	for i := range j.output {
		j.output[i].close()
	}
	delete(j.d.jobs, j.launch.Job)
	delete(j.d.running, j.pid)
	j.d.report(&initwire.Started{Job: j.launch.Job, Failed: f.step, Errno: f.errno})
}

func (j *job) closeControls() {
	j.d.poller.close(&j.startPipe)
	j.d.poller.close(&j.timer)
	j.input.close()
	closeFD(&j.slave)
}

// readStartReport reports whether the job started, if the child has said by now.
func (j *job) readStartReport() {
	n, err := unix.Read(j.startPipe, scratch[:startReportSize])
	switch {
	case errors.Is(err, unix.EAGAIN):
	case n == startReportSize:
		step, errno := binary.NativeEndian.Uint32(scratch[:]), binary.NativeEndian.Uint32(scratch[4:])
		j.abandon(failure{initwire.Step(step), unix.Errno(errno)})
	default:
		j.d.poller.close(&j.startPipe)
		j.d.report(&initwire.Started{Job: j.launch.Job})
	}
}

// finish ends a job whose top process has been reaped.
func (j *job) finish(status unix.WaitStatus) {
	if j.startPipe != none {
		if j.readStartReport(); j.d.running[j.pid] != j {
			return // abandoned
		}
	}
	delete(j.d.running, j.pid)
	j.ended = true
	if status.Signaled() {
		j.exit.Signal = uint8(status.Signal())
	} else {
		j.exit.Code = uint8(status.ExitStatus())
		j.exit.TimedOut = false // it beat the signal
	}
	for i := range j.output {
		j.output[i].finish()
	}
	j.closeControls()
	j.d.report(&j.exit)
}

func (j *job) signal(sig unix.Signal, group bool) error {
	// The child has no group of its own until it has called setsid.
	if group && unix.Kill(-j.pid, sig) == nil {
		return nil
	}
	return unix.Kill(j.pid, sig)
}

func (j *job) kill() {
	if !j.ended {
		_ = j.signal(unix.SIGKILL, true) // init has CAP_KILL, and the pid exists
	}
}
