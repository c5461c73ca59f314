package initd

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/job/logstore"
)

// A jobLog is a job's log, which gets all that its spools get.
type jobLog struct {
	logstore.Writer
	fd int
}

func newLog(fd int, position uint64) *jobLog {
	l := &jobLog{fd: fd}
	l.File, l.Position = l, position
	return l
}

func (l *jobLog) WriteAt(data []byte, offset int64) (int, error) {
	n, err := unix.Pwrite(l.fd, data, offset)
	if err == nil && n < len(data) {
		err = unix.ENOSPC
	}
	return n, err
}

// copyLogged is splice for a stream that also goes to the log.
func (s *stream) copyLogged(position int64, n int) (int, error) {
	data := scratch[logstore.HeaderSize:]
	n, err := unix.Read(s.source, data[:min(n, len(data))])
	if err != nil {
		return 0, err
	}
	_, err = unix.Pwrite(s.spool, data[:n], position)
	s.job.appendLog(n, s == &s.job.output[1])
	return n, err
}

// appendLog logs n bytes that follow the room for a header in scratch. A full
// disk must not stop the job, so they may be dropped.
func (j *job) appendLog(n int, stderr bool) {
	_ = j.log.Append(scratch[:logstore.HeaderSize+n], stderr, time.Now().UnixNano())
}

// note adds a line of init's own to the log, where an operator will look.
func (j *job) note(text string) {
	if j.log != nil {
		j.log.EndLines()
		j.appendLog(copy(scratch[logstore.HeaderSize:], "warden-init: "+text+"\n"), true)
		j.announceOutput()
	}
}

// logFailure tells why a restart failed.
func (j *job) logFailure(f failure) {
	what := "start the process"
	switch f.step {
	case initwire.StepUser, initwire.StepGroup:
		what = "find the user"
	case initwire.StepDir:
		what = "enter the directory"
	case initwire.StepExec:
		what = "run the program"
	}
	j.note("cannot " + what + ": " + f.errno.Error())
}
