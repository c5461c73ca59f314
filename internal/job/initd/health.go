package initd

import (
	"time"

	"github.com/warden/warden/internal/job/initwire"
)

// starting reports whether failed checks are still excused: in the start
// period, until the first success.
func (s *service) starting() bool {
	return s.job.status.Health == initwire.HealthStarting && time.Since(s.began) < milliseconds(s.request.StartPeriodMillis)
}

func (s *service) scheduleCheck() {
	interval := s.request.IntervalMillis
	if s.starting() {
		interval = s.request.StartIntervalMillis
	}
	if s.after(milliseconds(interval), s.startCheck) != nil {
		// No check will come that could find otherwise.
		s.job.status.Health = initwire.HealthUnhealthy
	}
}

func (s *service) startCheck() {
	excused := s.starting()
	done := func(passed bool) {
		s.cancelCheck = nil
		s.checked(passed, excused)
	}
	start := s.runCommand
	if s.request.CheckPort != 0 {
		start = s.connect
	}
	if s.job.d.withProgram(s.request, s.description, true, func(p *program) failure { return start(p, done) }).failed() {
		done(false)
	}
}

// runCommand runs the check as a job of which the server is told nothing.
func (s *service) runCommand(p *program, done func(passed bool)) failure {
	d := s.job.d
	check := d.newJob(s.job.launch)
	check.announced, check.onChecked = true, done
	f := failAt(initwire.StepStdio, check.limitTime(s.request.CheckTimeoutMillis))
	if !f.failed() {
		f = check.fork(p, [3]int{d.null, d.null, d.null}, false)
	}
	if f.failed() {
		check.closeControls()
		return f
	}
	d.adopt(check)
	s.cancelCheck = func() {
		check.onChecked = func(bool) {}
		check.kill()
		check.killDescendants()
	}
	return f
}

func (s *service) checked(passed, excused bool) {
	status := &s.job.status
	before := status.Health
	if passed {
		s.failures, status.Health = 0, initwire.HealthHealthy
	} else if !excused {
		if s.failures++; s.failures >= s.request.CheckRetries || s.failedForGood() {
			status.Health = initwire.HealthUnhealthy
		}
	}
	if s.failedForGood() {
		s.endUnhealthyRun()
	} else {
		s.scheduleCheck()
	}
	if status.Health != before {
		s.job.reportStatus()
	}
}

// failedForGood reports whether the run has failed as many checks as it may.
func (s *service) failedForGood() bool {
	return s.request.EndAfter > 0 && s.failures >= s.request.EndAfter
}

func (s *service) endUnhealthyRun() {
	s.job.note("the process keeps failing its health check, and is being stopped")
	if s.signalStop() != nil || s.after(shutdownGrace, s.job.kill) != nil {
		s.job.kill()
	}
}

func (s *service) cancelChecks() {
	s.job.d.poller.close(&s.timer)
	if s.cancelCheck != nil {
		s.cancelCheck()
		s.cancelCheck = nil
	}
}
