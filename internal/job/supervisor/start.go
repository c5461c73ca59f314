package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

const (
	// MaxJobs bounds a container's jobs, running or ended and unclaimed.
	MaxJobs   = 4096
	maxLogTag = 256
	maxLang   = 256
	// answerTime is how long init has to act on a request.
	answerTime = 20 * time.Second
)

var errNoAnswer = fault.Unavailable.Of(fault.Container).New("the container's warden-init does not answer",
	"the container may be short of memory or CPU; raise its limits or destroy it")

// A Script is a job that a shell reads from its standard input.
type Script struct {
	Text                string
	Privileged, Discard bool
	LogTag              string
	Rlimits             *proto.ResourceLimits
	// Attached says that the caller will wait for the job and forget it, so that
	// what only others need can be put off.
	Attached bool
}

// Spawn starts a script as job id, which must be new.
func (s *Supervisor) Spawn(ctx context.Context, id uint32, script Script) (*Job, error) {
	if len(script.LogTag) > maxLogTag {
		return nil, fault.Invalid.Errorf("log_tag has %d bytes; the most is %d", len(script.LogTag), maxLogTag)
	}
	j := s.newJob(id, spec{LogTag: script.LogTag})
	j.attached = script.Attached
	request := &initwire.Spawn{Privileged: script.Privileged, Lang: lang()}
	if script.Discard {
		j.Spool = initwire.Tail
	} else {
		request.OutputLimit = uint64(max(s.opts.OutputLimit, 0))
	}
	err := j.start(ctx, request, &request.Launch, s.rlimits(script.Rlimits, false), []byte(script.Text))
	if f, failed := errors.AsType[startFailure](err); failed {
		err = f.explain(attempt{program: "/bin/sh", dir: "/"})
	}
	if err != nil {
		return nil, err
	}
	return j, nil
}

// lang returns the LANG of scripts.
func lang() string {
	if lang := os.Getenv("LANG"); lang != "" && len(lang) <= maxLang {
		return lang
	}
	return "en_US.UTF-8"
}

// start completes launch, which is part of request, and has init act on it.
func (j *Job) start(ctx context.Context, request initwire.Message, launch *initwire.Launch, limits []rlimit, body []byte) (err error) {
	s := j.s
	ctx, cancel := context.WithTimeoutCause(ctx, answerTime, errNoAnswer)
	defer cancel()
	if err := s.Ready(ctx); err != nil {
		return err
	}
	launch.Job, launch.Spool, launch.UID = j.id, j.Spool, s.opts.UID
	if launch.Rlimits, err = s.grant(limits); err != nil {
		return err
	}
	if err := s.admit(j); err != nil {
		return err
	}
	if err := j.launch(ctx, request, body); err != nil {
		j.abandon(err)
		return err
	}
	// If ctx ends first the job may yet start, and is then listed like any other.
	if err := s.await(ctx, j.started); err != nil {
		return err
	}
	return j.startErr
}

// admit registers a job, at the cost of the oldest unclaimed one if need be.
func (s *Supervisor) admit(j *Job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.alive); err != nil {
		return err
	}
	if s.jobs[j.id] != nil {
		return fmt.Errorf("job %d exists already", j.id)
	}
	if j.Main {
		if err := s.refuseSecondMain(); err != nil {
			return err
		}
	}
	if limit := cmp.Or(s.maxJobs, MaxJobs); len(s.jobs) >= limit {
		var oldest *Job
		for _, other := range s.jobs {
			if isClosed(other.done) && !other.Logged && (oldest == nil || other.id < oldest.id) {
				oldest = other
			}
		}
		if oldest == nil {
			return fault.Exhausted.Of(fault.Job).New(fmt.Sprintf("the container runs %d jobs, which is the most", limit), "wait for some to end")
		}
		delete(s.jobs, oldest.id)
		s.cleanups.Go(oldest.remove)
	}
	s.jobs[j.id] = j
	return nil
}

// LimitJobs lowers [MaxJobs] for the jobs that start from now on.
func (s *Supervisor) LimitJobs(most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxJobs = most
}

func (j *Job) launch(ctx context.Context, request initwire.Message, body []byte) error {
	spools, err := j.create()
	if err != nil {
		return fmt.Errorf("store the job: %w", err)
	}
	defer closeFiles(spools[:]...)
	memfd, err := sealed("job", body)
	if err != nil {
		return err
	}
	defer closeFiles(memfd)
	if !j.attached {
		err = j.openSockets()
	}
	if err = cmp.Or(err, j.startSyslog()); err != nil {
		return err
	}
	files := []*os.File{spools[Stdout], spools[Stderr], memfd}
	if exec, isProcess := request.(*initwire.Exec); isProcess && j.Logged {
		var log *os.File
		if log, exec.LogPosition, err = j.createLog(); err != nil {
			return fmt.Errorf("store the job: %w", err)
		}
		defer closeFiles(log)
		files = append(files, log)
	}
	return j.s.send(ctx, request, files...)
}

// create makes the job's directory, and returns the spools for init to write.
func (j *Job) create() (spools [2]*os.File, err error) {
	j.disk.Lock()
	defer j.disk.Unlock()
	if j.detached {
		return spools, ErrClosed
	}
	if err := j.makeDir(); err != nil {
		return spools, err
	}
	if j.spec != (spec{}) {
		if err := j.writeRecord(record{spec: j.spec}); err != nil {
			return spools, err
		}
	}
	if j.attached {
		j.putOff(j.publish)
	}
	return openSpools(j.dir, unix.O_WRONLY|unix.O_CREAT)
}
