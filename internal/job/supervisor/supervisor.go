// Package supervisor is the server's side of a container's jobs. It asks the
// container's warden-init to start them, and reads their output from the spools
// that init writes in the container's directory:
//
//	init.sock
//	main.log                          the log of the main process, through all its jobs
//	jobs/ID/log                       the log of another process that has one
//	jobs/ID/stdout, stderr            the spools
//	jobs/ID/stdout.sock, stderr.sock  the log sockets, while the job runs
//	jobs/ID/job.json                  what the next server needs to know
//
// Init shares a container with untrusted code, so nothing it says is trusted
// beyond the fate of that container's own jobs.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/sockpath"
)

// Errors that callers tell apart.
var (
	ErrNoSuchJob  = fault.NotFound.Of(fault.Job).Errorf("no such job")
	ErrRunning    = errors.New("the job still runs")
	ErrOutputLost = errors.New("its output could not be stored")
	ErrClosed     = fault.Unavailable.Of(fault.Job).Errorf("the server has let go of the container's jobs")
	ErrInitGone   = fault.WrongState.Of(fault.Container).Errorf("the container's warden-init has exited")
)

const (
	socketName = "init.sock"
	jobsName   = "jobs"
	// settleTime bounds Settle, for an init that is stuck.
	settleTime        = 2 * time.Second
	defaultReaderWait = 10 * time.Second
)

// Options configure a [Supervisor].
type Options struct {
	// Dir is the container's directory, and UID is vcap's.
	Dir string
	UID uint32
	// Durable means that the container outlasts a power cut, and so must its records.
	Durable bool
	// Features are the server's.
	Features compat.Features
	// OutputLimit bounds the output that a script may keep; 0 is no limit.
	OutputLimit int64
	// ReaderWait is how long a process with [Service.AwaitReader] waits for a new
	// reader. 0 is the default.
	ReaderWait time.Duration
	// Rlimits are the configured limits, by name.
	Rlimits map[string]uint64
	// SyslogSocket is where tagged jobs log; empty means the system's.
	SyslogSocket string
	Log          *slog.Logger
	// RaiseRlimit raises a hard limit of init, above which no job's can be.
	RaiseRlimit func(resource int, hard uint64) error
	// OutOfMemory reports whether the kernel has killed a process for the
	// container's memory limit.
	OutOfMemory func() bool
	// OnExit runs before anyone else learns of an exit, also one that happened
	// while no server ran. Calls may be concurrent.
	OnExit func(job uint32, exit Exit)
	// OnChange is told of each new [Job.Status], in order, and of a job's last
	// before OnExit. It must not wait for init.
	OnChange func(job uint32, before, after Status)
	// OnInitExit runs once if init dies or breaks the protocol, before the running
	// jobs end as lost. It does not start after Close.
	OnInitExit func()
}

// A Supervisor runs the jobs of one container. It is safe for concurrent use.
type Supervisor struct {
	opts Options
	// open ends at Close, and alive also when init has gone; its cause says which.
	open, alive context.Context
	shut, lose  context.CancelCauseFunc
	// ready is closed after link, features and refusal are set for good.
	ready    chan struct{}
	link     *link
	features compat.Features
	refusal  error // why this init is of no use
	ceiling  ceiling
	// stale counts reported exits that were no news. It belongs to run.
	stale int
	// cleanups counts the removals of job directories that are under way.
	cleanups    sync.WaitGroup
	hasRecycled atomic.Bool

	// mu guards the rest, and the marked fields of each Job.
	mu       sync.Mutex
	jobs     map[uint32]*Job
	maxJobs  int
	calls    map[uint32]func(syscall.Errno) // by sequence number
	lastCall uint32
	released []uint32 // ended jobs that init has yet to hear it may drop
}

// Listen makes the socket that a new container's init inherits. The caller must
// close the file once init has it, or init's death goes unnoticed.
func Listen(dir string) (*os.File, error) {
	jobs := filepath.Join(dir, jobsName)
	if err := os.MkdirAll(jobs, 0o755); err != nil {
		return nil, err
	}
	if err := os.Chmod(jobs, 0o755); err != nil {
		return nil, err
	}
	listener, err := sockpath.Listen("unixpacket", filepath.Join(dir, socketName), 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	return listener.File()
}

// Open takes up the jobs recorded in a container's directory. None of the options'
// callbacks runs before [Supervisor.Connect].
func Open(opts Options) *Supervisor {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	opts.ReaderWait = cmp.Or(opts.ReaderWait, defaultReaderWait)
	s := &Supervisor{
		opts: opts, ready: make(chan struct{}),
		jobs: map[uint32]*Job{}, calls: map[uint32]func(syscall.Errno){},
	}
	s.open, s.shut = context.WithCancelCause(context.Background())
	s.alive, s.lose = context.WithCancelCause(s.open)
	s.load()
	return s
}

// Connect connects to init in the background, since a paused one answers late. Call it once.
func (s *Supervisor) Connect() { go s.run() }

// Ready waits until init has agreed on features, loaded its seccomp filter and
// reported every job.
func (s *Supervisor) Ready(ctx context.Context) error {
	if err := s.await(ctx, s.ready); err != nil {
		return err
	}
	if s.refusal != nil {
		return s.refusal
	}
	return context.Cause(s.alive)
}

// await waits for done, for as long as init is there to bring it about.
func (s *Supervisor) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-s.alive.Done():
		if isClosed(done) {
			return nil
		}
		return context.Cause(s.alive)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Features returns what the server and init both speak: nothing before Ready.
func (s *Supervisor) Features() compat.Features {
	if !isClosed(s.ready) {
		return nil
	}
	return s.features
}

// Job returns a job that has started and is not forgotten.
func (s *Supervisor) Job(id uint32) (*Job, error) {
	j := s.find(id)
	if j == nil || !isClosed(j.started) {
		return nil, ErrNoSuchJob
	}
	if j.awaitDeliveries(); s.find(id) != j {
		return nil, ErrNoSuchJob
	}
	return j, nil
}

func (s *Supervisor) find(id uint32) *Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[id]
}

func (s *Supervisor) all() []*Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.jobs))
}

// Running returns the ids of the jobs that have not ended, in order.
func (s *Supervisor) Running() []uint32 {
	var ids []uint32
	for _, j := range s.all() {
		if isClosed(j.started) && !j.hasEnded() {
			j.publish() // whoever learns the id may look for its log sockets
			ids = append(ids, j.id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Settle waits, briefly, for the exits of jobs whose processes have been killed.
func (s *Supervisor) Settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	for _, j := range s.all() {
		if _, err := j.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close lets go of init and of the directory. Jobs run on, and those who wait
// for them get [ErrClosed].
func (s *Supervisor) Close() {
	s.mu.Lock()
	s.shut(ErrClosed)
	s.mu.Unlock()
	for _, j := range s.all() {
		j.detach()
	}
	s.cleanups.Wait()
}

// cleanup returns work as a function that Close will wait for. It must be called.
func (s *Supervisor) cleanup(work func()) func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return work
	}
	s.cleanups.Add(1)
	return func() {
		defer s.cleanups.Done()
		work()
	}
}

// releaseBatch is how many ended jobs init is told of at once. Telling it of
// each would wake it once more per job, and the next server repeats what is lost.
const releaseBatch = 16

// release lets init drop a status that is stored or no longer wanted.
func (s *Supervisor) release(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released = append(s.released, id); len(s.released) < releaseBatch {
		return
	}
	batch := &initwire.Release{Jobs: s.released}
	s.released = nil
	go func() { _ = s.send(s.alive, batch) }() // fails only if init or the server is gone
}
