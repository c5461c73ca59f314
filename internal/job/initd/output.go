package initd

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
)

// A stream moves one output of a job into its spool.
type stream struct {
	job        *job
	source     int // a pipe, or a terminal's master
	isTerminal bool
	busy       bool // the job has filled its pipe
	// spool is none once output is being thrown away.
	spool         int
	length, taken uint64
}

// openOutput makes the pipes of standard output and error.
func (j *job) openOutput(stdio *[3]int) (err error) {
	for i := range j.output {
		s := &j.output[i]
		if s.source, stdio[1+i], err = stdioPipe(); err != nil {
			return err
		}
		if j.log != nil { // which is read, not spliced
			if err := unix.SetNonblock(s.source, true); err != nil {
				return err
			}
		}
		if err := s.resume(); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) lengths() initwire.Offsets {
	return initwire.Offsets{j.output[0].length, j.output[1].length}
}

func (j *job) watch(seen initwire.Offsets) {
	if j.watched = true; seen != j.lengths() {
		j.announceOutput()
	}
}

func (j *job) announceOutput() {
	if j.watched {
		j.watched = false
		j.d.report(&initwire.Output{Job: j.launch.Job})
	}
}

func (s *stream) resume() error {
	if s.source == none || s.job.d.poller.watching(s.source) {
		return nil
	}
	return s.job.d.poller.watch(s.source, unix.EPOLLIN, s.ready)
}

func (s *stream) ready() {
	room := s.room()
	if room == 0 {
		s.wait()
		return
	}
	if s.move(room) >= defaultPipeSize && !s.busy {
		s.busy = true
		widen(s.source)
	}
}

// move takes up to n bytes from the source, and returns how many it took.
func (s *stream) move(n int) int {
	if s.spool == none {
		n, _ = s.transfer(s.job.d.null, 0, n)
		return n
	}
	j := s.job
	limit, total := j.launch.OutputLimit, j.output[0].length+j.output[1].length
	if limit > 0 && total == limit {
		// Whatever else comes is too much.
		if n, _ = s.transfer(j.d.null, 0, n); n > 0 {
			j.exit.OutputExceeded = true
			j.kill()
		}
		return n
	}
	if limit > 0 {
		n = int(min(uint64(n), limit-total))
	}
	position, n := j.launch.Spool.Locate(s.length, n)
	n, err := s.transfer(s.spool, position, n)
	if err == nil && n > 0 {
		err = s.grow(n)
	}
	if err != nil {
		// A full disk on the host must not stop the job.
		j.exit.SpoolErrno = errnoOf(err)
		dropped, _ := s.transfer(j.d.null, 0, initwire.MaxWrite)
		return n + dropped
	}
	return n
}

// transfer moves up to n bytes to a position in a file. It closes the source at
// its end. An error is the file's.
func (s *stream) transfer(file int, position int64, n int) (int, error) {
	var err error
	switch {
	case s.job.log != nil && file == s.spool:
		n, err = s.copyLogged(position, n)
	case s.isTerminal:
		n, err = copyTerminal(s.source, file, position, n)
	case s.busy && file == s.spool:
		n, err = s.job.d.relay(s.source, file, position, n)
	default:
		n, err = splice(s.source, file, &position, n)
	}
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		return 0, nil
	case err != nil:
		return 0, err
	case n == 0:
		s.job.d.poller.close(&s.source)
	}
	return n, nil
}

func (s *stream) grow(n int) error {
	s.length += uint64(n)
	defer s.job.announceOutput()
	if !s.job.launch.Spool.IsRing() {
		return nil
	}
	_, err := unix.Pwrite(s.spool, binary.LittleEndian.AppendUint64(scratch[:0], s.length), 0)
	return err
}

// finish spools what the process wrote before it ended.
func (s *stream) finish() {
	backlog := initwire.MaxBacklog
	if !s.isTerminal && s.source != none {
		// Only what is there now: a child may go on writing for ever.
		queued, _ := unix.IoctlGetUint32(s.source, unix.TIOCINQ)
		backlog = min(backlog, int(queued))
	}
	for backlog > 0 && s.source != none {
		n := s.move(backlog)
		if n == 0 {
			break
		}
		backlog -= n
	}
	// Children that hold a pipe run on, so it is drained until they close it. A
	// service's have been killed.
	if s.isTerminal || s.job.service != nil || s.resume() != nil {
		s.job.d.poller.close(&s.source)
	}
}
