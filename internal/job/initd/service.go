package initd

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// The delay before a restart doubles each time, as Docker's does, and begins
// anew after a good run.
const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = time.Minute
	goodRun      = 10 * time.Second
	// maxKillWaits bounds, in first delays, the wait for what a run left behind to die.
	maxKillWaits = 100
	// cannotRun is the exit code of a run whose program did not start, as in a shell.
	cannotRun = 127
)

// A service supervises a job: it runs the process again, and checks its health.
type service struct {
	job     *job
	request *initwire.Exec
	// description is the request's memfd, which each run and each check reads again.
	description int
	// timer leads to the next check while the process runs, and else to the next run.
	timer    int
	began    time.Time
	delay    time.Duration
	stopping bool
	// cancelCheck is set while a health check is under way.
	cancelCheck func()
	failures    uint32
}

// supervise makes j a service, and starts its first run.
func (j *job) supervise(m *initwire.Exec, description int) failure {
	j.service = &service{job: j, request: m, description: description, timer: none}
	return j.service.run()
}

func (s *service) run() failure {
	s.began, s.failures = time.Now(), 0
	s.enter(initwire.StateRunning)
	f := s.job.startProcess(s.request, s.description)
	if !f.failed() && s.request.CheckArgs > 0 {
		s.job.status.Health = initwire.HealthStarting
		s.scheduleCheck()
	}
	return f
}

func (s *service) enter(state initwire.State) {
	status := &s.job.status
	status.State, status.Health, status.Since = state, initwire.HealthNone, uint64(time.Now().UnixNano())
}

// after replaces what the service waits for.
func (s *service) after(delay time.Duration, handler func()) error {
	s.job.d.poller.close(&s.timer)
	return s.job.d.poller.after(&s.timer, delay, handler)
}

// runEnded reports whether there will be another run.
func (s *service) runEnded() (again bool) {
	j := s.job
	s.cancelChecks()
	j.status.Code, j.status.Signal = j.exit.Code, j.exit.Signal
	if time.Since(s.began) >= goodRun {
		s.delay = 0
	}
	s.delay = min(max(2*s.delay, firstDelay), longestDelay)
	if !s.wantsRestart() || s.after(s.delay, func() { s.restart(0) }) != nil {
		return false
	}
	s.enter(initwire.StateRestarting)
	j.reportStatus()
	return true
}

func (s *service) wantsRestart() bool {
	status, limit := s.job.status, s.request.MaxRestarts
	if s.stopping || limit > 0 && status.Restarts >= limit {
		return false
	}
	failed := status.Code != 0 || status.Signal != 0 || s.failedForGood()
	return s.request.Restart == initwire.RestartAlways || s.request.Restart == initwire.RestartOnFailure && failed
}

func (s *service) restart(waits int) {
	j := s.job
	// A process that is still dying may hold the port or the lock that the next run needs.
	if j.killDescendants() && waits < maxKillWaits && s.after(firstDelay, func() { s.restart(waits + 1) }) == nil {
		return
	}
	j.d.poller.close(&s.timer)
	j.exit = initwire.Exited{Job: j.launch.Job, SpoolErrno: j.exit.SpoolErrno}
	j.status.Restarts++
	if f := s.run(); f.failed() {
		j.logFailure(f)
		j.exit.Code = cannotRun
		j.endRun()
		return
	}
	j.d.adopt(j)
	j.reportStatus()
}

// stop signals only the top process, which may want to end its children in an
// order of its own.
func (s *service) stop(kill bool) error {
	s.stopping = true
	s.cancelChecks()
	switch {
	case s.job.status.State == initwire.StateRestarting:
		s.job.end()
		return nil
	case kill:
		return s.job.signal(unix.SIGKILL, false)
	}
	return s.signalStop()
}

func (s *service) signalStop() error { return s.job.signal(unix.Signal(s.request.StopSignal), false) }

func (s *service) close() {
	s.cancelChecks()
	closeFD(&s.description)
	s.enter(initwire.StateExited)
}
