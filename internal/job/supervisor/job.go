package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/job/joblog"
)

// bookkeepingDelay is how long the bookkeeping of an attached job is put off. Most have
// ended and are forgotten before that, and never need it.
const bookkeepingDelay = 50 * time.Millisecond

// A Job is a script or a process. It is safe for concurrent use.
type Job struct {
	s   *Supervisor
	id  uint32
	dir string
	spec
	attached bool
	// started is closed when the program runs, or with startErr set. done is
	// closed when result is set.
	started, done chan struct{}
	startErr      error
	result        result
	pid           atomic.Uint32
	// inputTurn is held while init has input that the job has not taken.
	inputTurn chan struct{}
	// readersTurn is held while init is told whether the job has followers.
	readersTurn sync.Mutex

	// Guarded by s.mu.
	ending    bool
	grown     chan struct{} // closed when there is new output; nil if nobody waits
	followers map[*follower]struct{}
	acked     initwire.Offsets
	status    Status
	final     *Status // a main process's last status, until it shows
	// deliveries has a channel for each reply with the result that is being written.
	deliveries []chan struct{}

	// disk guards the job's directory and the fields below.
	disk sync.Mutex
	// detached means that the directory is no longer this Job's to write.
	detached, unsaved bool
	// published means that the log sockets were made, or are no longer wanted.
	published bool
	// hasExtraFiles means that the directory may hold more than the spools.
	hasExtraFiles bool
	later         *time.Timer
	sockets       []*joblog.Socket
	spools        [2]*os.File // open while holds > 0
	holds         int
}

func (s *Supervisor) newJob(id uint32, spec spec) *Job {
	return &Job{
		s: s, id: id, spec: spec, dir: filepath.Join(s.opts.Dir, jobsName, strconv.FormatUint(uint64(id), 10)),
		started: make(chan struct{}), done: make(chan struct{}), inputTurn: make(chan struct{}, 1),
	}
}

// Wait returns when the job has ended.
func (j *Job) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-j.done:
	case <-j.s.open.Done():
	case <-ctx.Done():
		return Exit{}, context.Cause(ctx)
	}
	if !isClosed(j.done) {
		return Exit{}, ErrClosed
	}
	return j.result.Exit, nil
}

// hasEnded reports whether the job's result is there. If it is about to be, that
// is waited for, since OnExit may already have told a client of the end.
func (j *Job) hasEnded() bool {
	ending := j.isEnding()
	if ending {
		<-j.done
	}
	return ending
}

func (j *Job) isEnding() bool {
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	return j.ending
}

// handleStarted takes init's report of whether the program runs.
func (j *Job) handleStarted(m *initwire.Started) {
	switch {
	case m.Failed == initwire.StepNone:
		j.pid.Store(m.Pid)
		j.markStarted(nil)
	case isClosed(j.started): // an earlier server asked for it
		j.end(Exit{Lost: true}, 0)
	default:
		j.abandon(startFailure{m.Failed, m.Errno})
	}
}

// markStarted reports whether it was the first to settle the start.
func (j *Job) markStarted(err error) bool {
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	if isClosed(j.started) {
		return false
	}
	if j.startErr = err; err != nil {
		j.ending = true
		delete(j.s.jobs, j.id)
	}
	close(j.started)
	return true
}

// abandon undoes a job that did not start.
func (j *Job) abandon(reason error) {
	if j.markStarted(reason) {
		j.result.Lost = true
		close(j.done)
		go j.s.cleanup(j.remove)()
	}
}

// end reports whether it was the first to end the job.
func (j *Job) end(exit Exit, spoolErrno syscall.Errno) bool {
	j.markStarted(nil)
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	if j.ending {
		return false
	}
	j.ending = true
	go j.conclude(result{exit, spoolErrno})
	return true
}

func (j *Job) conclude(r result) {
	r.Exit = j.settleStatus(r.Exit)
	if j.s.opts.OnExit != nil {
		j.s.opts.OnExit(j.id, r.Exit)
	}
	if r.SpoolErrno != 0 {
		j.s.opts.Log.Warn("a job's output could not be stored", "job", j.id, "error", r.SpoolErrno)
	}
	j.disk.Lock()
	defer j.disk.Unlock()
	defer close(j.done)
	j.result, j.unsaved = r, true
	j.unpublish()
	// Most results are collected at once, and need not wait for a sync.
	if mayWait := j.attached || j.s.opts.Durable && !j.Logged; !mayWait || r.Lost {
		j.saveResult()
		return
	}
	j.putOff(func() {
		j.disk.Lock()
		defer j.disk.Unlock()
		j.saveResult()
	})
}

// putOff replaces what is to be done later; nil is nothing. j.disk must be held.
func (j *Job) putOff(work func()) {
	if j.later != nil {
		j.later.Stop()
	}
	if work != nil {
		j.later = time.AfterFunc(bookkeepingDelay, work)
	}
}

// saveResult stores the result, so that it outlives init. j.disk must be held.
func (j *Job) saveResult() {
	if !j.unsaved || j.detached {
		return
	}
	j.hasExtraFiles = true
	if err := j.writeRecord(record{j.spec, &j.result, j.Status()}); err != nil {
		j.s.opts.Log.Warn("only warden-init has a job's exit status", "job", j.id, "error", err)
		return
	}
	j.unsaved = false
	j.s.release(j.id)
}

// Forget drops a job that has ended, with its output, unless it is logged.
func (j *Job) Forget() {
	if !j.Logged {
		j.drop()
	}
}

func (j *Job) drop() {
	j.s.mu.Lock()
	known := j.s.jobs[j.id] == j && isClosed(j.done)
	if known {
		delete(j.s.jobs, j.id)
	}
	j.s.mu.Unlock()
	switch {
	case known && j.attached: // at once, so that the caller's next job gets the directory
		j.s.cleanup(j.remove)()
	case known:
		go j.s.cleanup(j.remove)()
	}
}

func (j *Job) forgetOnceDone() {
	<-j.done
	j.Forget()
}

func (j *Job) remove() {
	j.disk.Lock()
	defer j.disk.Unlock()
	j.unpublish()
	j.detached = true
	if err := j.removeDir(); err != nil {
		j.s.opts.Log.Warn("cannot remove a job's output", "job", j.id, "error", err)
	}
	if j.unsaved {
		j.s.release(j.id)
	}
}

// detach leaves the directory as the next server expects it.
func (j *Job) detach() {
	j.disk.Lock()
	defer j.disk.Unlock()
	j.unpublish()
	j.saveResult()
	j.detached = true
}
