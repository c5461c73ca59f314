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
	// pid stays the job's until it is reaped, which only init can do. Then it is 0.
	pid int
	// The child closes startPipe by its exec, or writes to it why it failed.
	startPipe int
	timer     int
	// slave keeps the job's terminal from reading as closed between one open and the next.
	slave   int
	output  [2]stream
	input   input
	flow    flow
	log     *jobLog  // nil unless the job is logged
	service *service // nil unless the job is supervised
	// onChecked is set for a health check, which reports to its service instead of the server.
	onChecked func(passed bool)
	// announced means that no request waits to hear whether the process starts.
	announced bool
	watched   bool // the server waits to hear of new output
	status    initwire.Status
	// statusOwed means that the server was too far behind to be sent the last change.
	statusOwed bool
	ended      bool
	exit       initwire.Exited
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

func (d *daemon) newJob(launch *initwire.Launch) *job {
	j := &job{
		d: d, launch: launch, startPipe: none, timer: none, slave: none,
		flow:   flow{enabled: launch.Spool == initwire.Flow, readerTimer: none, blockedTimer: none},
		status: initwire.Status{Job: launch.Job}, exit: initwire.Exited{Job: launch.Job},
	}
	j.input = input{job: j, fd: none}
	for i := range j.output {
		j.output[i] = stream{job: j, source: none, spool: none}
	}
	return j
}

// start makes a job and has run fork its process.
func (d *daemon) start(launch *initwire.Launch, needs initwire.Mask, files []int, run func(*job) failure) {
	j := d.newJob(launch)
	wanted := initwire.MaxFiles
	if needs&initwire.Logs == 0 {
		wanted--
	}
	var f failure
	switch {
	case d.features&needs != needs:
		f = failAt(initwire.StepFeature, unix.ENOSYS)
	case len(files) != wanted: // the kernel drops those that do not fit
		f = failAt(initwire.StepStdio, unix.EMFILE)
	default:
		j.output[0].spool, j.output[1].spool = take(files, 0), take(files, 1)
		f = run(j)
	}
	if f.failed() {
		j.abandon(f)
		return
	}
	d.jobs[launch.Job] = j
	d.adopt(j)
}

// adopt has the reaper tell a job when its new process ends.
func (d *daemon) adopt(j *job) {
	d.running[j.pid] = j
	d.wakeReaper()
}

// abandon undoes a job whose program never ran.
func (j *job) abandon(f failure) {
	j.closeControls()
	for i := range j.output {
		j.d.poller.close(&j.output[i].source)
	}
	j.close()
	delete(j.d.jobs, j.launch.Job)
	delete(j.d.running, j.pid)
	j.d.report(&initwire.Started{Job: j.launch.Job, Failed: f.step, Errno: f.errno})
}

// closeControls closes what belongs to one run of the process.
func (j *job) closeControls() {
	j.d.poller.close(&j.startPipe)
	j.d.poller.close(&j.timer)
	j.input.close()
	closeFD(&j.slave)
}

// close closes what lasts through all runs.
func (j *job) close() {
	for i := range j.output {
		closeFD(&j.output[i].spool)
	}
	if j.log != nil {
		closeFD(&j.log.fd)
	}
	if j.stopWaiting(); j.service != nil {
		j.service.close()
	}
}

// readStartReport reports whether the job started, if the child has said by now.
func (j *job) readStartReport() {
	n, err := unix.Read(j.startPipe, scratch[:startReportSize])
	if errors.Is(err, unix.EAGAIN) {
		return
	}
	var f failure
	if n == startReportSize {
		f = failure{initwire.Step(binary.NativeEndian.Uint32(scratch[:])), unix.Errno(binary.NativeEndian.Uint32(scratch[4:]))}
	}
	switch j.d.poller.close(&j.startPipe); {
	case f.failed() && j.announced:
		j.logFailure(f) // and the child exits like any other
	case f.failed():
		j.abandon(f)
	case !j.announced:
		if j.announced = true; j.service != nil {
			j.reportStatus()
		}
		j.d.report(&initwire.Started{Job: j.launch.Job, Pid: uint32(j.pid)})
	}
}

// finish takes the status of the job's top process.
func (j *job) finish(status unix.WaitStatus) {
	if j.startPipe != none {
		if j.readStartReport(); j.d.running[j.pid] != j {
			return // abandoned
		}
	}
	delete(j.d.running, j.pid)
	if status.Signaled() {
		j.exit.Signal = uint8(status.Signal())
	} else {
		j.exit.Code = uint8(status.ExitStatus())
		j.exit.TimedOut = false // it beat the signal
	}
	if j.service != nil {
		_ = unix.Kill(-j.pid, unix.SIGKILL) // the group may be empty
		j.killDescendants()
	}
	j.endRun()
}

// endRun follows the end of the top process, and ends the job unless that will run again.
func (j *job) endRun() {
	j.pid = 0
	for i := range j.output {
		j.output[i].finish()
	}
	j.closeControls()
	if j.unblock(); j.log != nil {
		j.log.EndLines()
	}
	if j.onChecked != nil {
		j.onChecked(j.exit.Code == 0 && j.exit.Signal == 0)
	} else if j.service == nil || !j.service.runEnded() {
		j.end()
	}
}

func (j *job) end() {
	j.ended = true
	j.close()
	j.reportWhole()
	if j.service != nil {
		j.d.continueShutdown()
	}
}

// signal does nothing between the runs of a service.
func (j *job) signal(sig unix.Signal, group bool) error {
	// The child has no group of its own until it has called setsid.
	if j.pid == 0 || group && unix.Kill(-j.pid, sig) == nil {
		return nil
	}
	return unix.Kill(j.pid, sig)
}

func (j *job) kill() { _ = j.signal(unix.SIGKILL, true) } // init has CAP_KILL, and the pid exists
