package supervisor

import (
	"slices"
	"time"

	"github.com/warden/warden/internal/job/initwire"
)

// A State is what a job is doing.
type State initwire.State

// The states of a job. Only a main process can be restarting.
const (
	StateRunning    = State(initwire.StateRunning)
	StateRestarting = State(initwire.StateRestarting)
	StateExited     = State(initwire.StateExited)
)

func (s State) String() string {
	return [...]string{StateRunning: "running", StateRestarting: "restarting", StateExited: "exited"}[min(s, StateExited)]
}

// A Health is what a main process's checks have found.
type Health initwire.Health

// A process has no health without a check, or while it does not run.
const (
	HealthNone      = Health(initwire.HealthNone)
	HealthStarting  = Health(initwire.HealthStarting)
	HealthHealthy   = Health(initwire.HealthHealthy)
	HealthUnhealthy = Health(initwire.HealthUnhealthy)
)

func (h Health) String() string {
	return [...]string{HealthStarting: "starting", HealthHealthy: "healthy", HealthUnhealthy: "unhealthy"}[min(h, HealthUnhealthy)]
}

// A Status is how a job fares. Of any but a main process, only Blocked is known.
type Status struct {
	State    State  `json:"state"`
	Health   Health `json:"health,omitempty"`
	Restarts uint32 `json:"restarts"`
	// LastExit is how the last run ended, or nil during the first.
	LastExit *Exit `json:"last_exit"`
	// Since is when State began.
	Since time.Time `json:"since"`
	// Blocked means that the process waits for a reader of its output.
	Blocked bool `json:"-"`
	// ShutDown means that neither the process nor a client ended it, but the host's shutdown.
	ShutDown bool `json:"shut_down,omitempty"`
}

// exits returns how many runs have ended.
func (s Status) exits() uint64 {
	if s.State == StateRunning {
		return uint64(s.Restarts)
	}
	return uint64(s.Restarts) + 1
}

// ID returns the job's id.
func (j *Job) ID() uint32 { return j.id }

// Pid returns the id that the job's first process got in the container. It is 0 if
// an earlier server started the job, or init is too old to say.
func (j *Job) Pid() uint32 { return j.pid.Load() }

// Status returns the latest that init has reported. It does not wait.
func (j *Job) Status() Status {
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	return j.status
}

// Blocked returns the ids of the jobs that wait for a reader, in order.
func (s *Supervisor) Blocked() (ids []uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, j := range s.jobs {
		if j.status.Blocked {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *Supervisor) handleStatus(m *initwire.Status) {
	j := s.find(m.Job)
	if j == nil || j.isEnding() {
		return
	}
	before := j.Status()
	after := Status{Blocked: m.Blocked}
	if j.Main {
		after = Status{
			State: min(State(m.State), StateExited), Health: min(Health(m.Health), HealthUnhealthy), Restarts: m.Restarts,
			LastExit: before.LastExit, Since: time.Unix(0, int64(m.Since)), Blocked: m.Blocked, ShutDown: m.ShutDown,
		}
	}
	if after.exits() > before.exits() {
		after.LastExit = new(s.withCause(Exit{Code: uint32(m.Code), Signal: uint32(m.Signal)}))
	}
	if after.State != StateExited {
		if j.Main && (after.State != before.State || after.Health != before.Health || after.Restarts != before.Restarts) {
			j.saveStatus(after)
		}
		j.setStatus(after)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	j.final = &after // It shows with the result, which comes next.
}

// withCause says whether a lack of memory ended a run. It is called once for each.
func (s *Supervisor) withCause(exit Exit) Exit {
	exit.OutOfMemory = exit.killed() && s.opts.OutOfMemory != nil && s.opts.OutOfMemory()
	return exit
}

// settleStatus shows that the job has ended, and returns its exit with the cause.
func (j *Job) settleStatus(exit Exit) Exit {
	j.s.mu.Lock()
	status, final := j.status, j.final
	j.s.mu.Unlock()
	if final != nil && final.LastExit != nil {
		status, exit.OutOfMemory = *final, final.LastExit.OutOfMemory
	} else {
		status, exit = Status{State: StateExited, Restarts: status.Restarts, Since: time.Now()}, j.s.withCause(exit)
	}
	if status.LastExit = &exit; !j.Main {
		status = Status{}
	}
	j.setStatus(status)
	return exit
}

func (j *Job) setStatus(after Status) {
	j.s.mu.Lock()
	before := j.status
	j.status = after
	j.s.mu.Unlock()
	if after != before && j.s.opts.OnChange != nil {
		j.s.opts.OnChange(j.id, before, after)
	}
}
