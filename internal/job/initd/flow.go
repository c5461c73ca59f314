package initd

import (
	"time"

	"github.com/warden/warden/internal/job/initwire"
)

const (
	// blockedAfter is how long a job waits for its reader before it counts as
	// blocked. A reader that is only slower than the job makes it wait all the time.
	blockedAfter = time.Second
	// serverWait is how long a logged job that expects a reader gives it to come
	// back through a new server.
	serverWait = time.Minute
)

// A flow makes a job wait for its readers.
type flow struct {
	enabled bool
	// readerWait is [initwire.Exec.ReaderMillis].
	readerWait                time.Duration
	readerTimer, blockedTimer int
}

// room returns how much the stream may take from the job now.
func (s *stream) room() int {
	if !s.job.flow.enabled || s.spool == none {
		return initwire.MaxWrite
	}
	limit := s.taken + initwire.Window
	return int(min(initwire.MaxWrite, limit-min(limit, s.length)))
}

func (s *stream) waits() bool { return s.source != none && !s.job.d.poller.watching(s.source) }

// wait leaves the stream's pipe to fill up until the next Ack.
func (s *stream) wait() {
	j := s.job
	if j.d.poller.unwatch(s.source); j.flow.blockedTimer == none && j.d.features&initwire.Supervision != 0 {
		_ = j.d.poller.after(&j.flow.blockedTimer, blockedAfter, func() { // without it, only the report is missing
			j.status.Blocked = true
			j.reportStatus()
		})
	}
}

func (j *job) acknowledge(taken initwire.Offsets) {
	for i := range j.output {
		s := &j.output[i]
		if s.taken = max(s.taken, min(taken[i], s.length)); s.room() > 0 {
			_ = s.resume() // the next Ack tries again
		}
	}
	if !j.output[0].waits() && !j.output[1].waits() && j.unblock() {
		j.reportStatus()
	}
}

// unblock reports whether the job counted as blocked.
func (j *job) unblock() (wasBlocked bool) {
	j.d.poller.close(&j.flow.blockedTimer)
	wasBlocked, j.status.Blocked = j.status.Blocked, false
	return wasBlocked
}

// waitsOnlyForReaders reports whether the job has a log, and so may do without readers.
func (j *job) waitsOnlyForReaders() bool {
	return j.log != nil && j.launch.Spool == initwire.Flow && !j.ended
}

func (j *job) readerCame() {
	if !j.waitsOnlyForReaders() {
		return
	}
	j.d.poller.close(&j.flow.readerTimer)
	j.flow.enabled = true
}

// readersLeft has the job stop waiting: at once, or after wait if it expects a reader.
func (j *job) readersLeft(wait time.Duration) {
	if !j.waitsOnlyForReaders() || !j.flow.enabled {
		return
	}
	j.d.poller.close(&j.flow.readerTimer)
	if j.flow.readerWait == 0 || j.d.poller.after(&j.flow.readerTimer, wait, j.stopWaiting) != nil {
		j.stopWaiting()
	}
}

func (j *job) stopWaiting() {
	j.d.poller.close(&j.flow.readerTimer)
	j.flow.enabled = false
	j.acknowledge(initwire.Offsets{})
}
