package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/logstore"
)

const (
	logName     = "log"
	mainLogName = "main.log"
	// maxEndedLogs is how many logged jobs that have ended a container keeps,
	// besides its main process. No reader makes it forget them.
	maxEndedLogs = 16
)

func (s *Supervisor) mainLogPath() string { return filepath.Join(s.opts.Dir, mainLogName) }

func (j *Job) logPath() string {
	if j.Main {
		return j.s.mainLogPath()
	}
	return filepath.Join(j.dir, logName)
}

// createLog returns the job's log for init to write, and where it goes on.
func (j *Job) createLog() (*os.File, uint64, error) {
	file, err := os.OpenFile(j.logPath(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	reader, err := logstore.NewReader(file)
	if err != nil {
		closeFiles(file)
		return nil, 0, err
	}
	return file, reader.Next(), nil
}

// dropOldLogs forgets the earlier main processes, whose log the latest has taken
// over, and the oldest of too many other logged jobs.
func (s *Supervisor) dropOldLogs() {
	main := s.Main()
	jobs := s.all()
	slices.SortFunc(jobs, func(a, b *Job) int { return cmp.Compare(b.id, a.id) })
	kept := 0
	for _, j := range jobs {
		switch {
		case !j.Logged || j == main || !isClosed(j.done):
		case j.Main || kept == maxEndedLogs:
			j.drop()
		default:
			kept++
		}
	}
}

func (s *Supervisor) latestLogged() (id uint32) {
	for _, j := range s.all() {
		if j.Logged && isClosed(j.started) {
			id = max(id, j.id)
		}
	}
	return id
}

// A Log reads the log of a job. It keeps working after the container has gone.
type Log struct {
	*logstore.Reader
	file *os.File
	job  *Job // nil if nothing writes the log
}

// OpenLog opens the log of a job, or with id 0 that of the main process, which
// has the output of all its jobs. If there has been none, 0 stands for the latest
// job with a log. It needs no init.
func (s *Supervisor) OpenLog(id uint32) (_ *Log, err error) {
	l, path := &Log{job: s.Main()}, s.mainLogPath()
	if _, err := os.Lstat(path); id == 0 && errors.Is(err, fs.ErrNotExist) {
		id = s.latestLogged()
	}
	if id != 0 {
		if l.job, err = s.Job(id); err != nil {
			return nil, err
		}
		if !l.job.Logged {
			return nil, fault.Invalid.Of(fault.Job).New(fmt.Sprintf("job %d has no log", id), "attach to it, or start the next one with a log")
		}
		path = l.job.logPath()
	}
	switch l.file, err = os.Open(path); {
	case errors.Is(err, fs.ErrNotExist) && id == 0:
		return nil, fault.NotFound.Of(fault.Job).New("no process of the container has a log", "launch a container, or start a process with exec -d --log")
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrNoSuchJob
	case err != nil:
		return nil, err
	}
	if l.Reader, err = logstore.NewReader(l.file); err != nil {
		l.Close()
		return nil, fmt.Errorf("read the log: %w", err)
	}
	return l, nil
}

// Close ends the reading.
func (l *Log) Close() { closeFiles(l.file) }

// Emit emits the log so far or, with follow, until the job has ended. It returns
// how the job ended, if it has and that is known. A slow emit never slows the job.
func (l *Log) Emit(ctx context.Context, follow bool, emit func(records []logstore.Record, missed bool) error) (*Exit, error) {
	j := l.job
	if j == nil {
		return nil, l.Read(emit)
	}
	spools, release, err := j.open()
	if err == nil {
		defer release()
	} else if !j.hasEnded() {
		return nil, err
	}
	for !j.hasEnded() {
		// Init writes the log before it lengthens a spool.
		lengths, err := measure(spools)
		if err == nil {
			err = l.Read(emit)
		}
		if err != nil || !follow {
			return nil, err
		}
		if err := j.awaitOutput(ctx, lengths); err != nil {
			return nil, err
		}
	}
	return &j.result.Exit, l.Read(emit)
}
