package supervisor

import (
	"errors"
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

const unlimited = math.MaxUint64

// An rlimit is one limit of a job.
type rlimit struct {
	name     string
	resource int
	value    uint64
	// exact means that the job is refused if the host cannot grant the value.
	// Otherwise the job gets the most that the host grants.
	exact bool
	// soft means that the job may raise the limit.
	soft bool
}

// rlimits returns a job's limits: those asked for, else those configured, else
// the defaults. A script has the original's defaults. A process has those that
// programs are used to from Docker, and leaves its threads to the pids limit.
func (s *Supervisor) rlimits(r *proto.ResourceLimits, process bool) []rlimit {
	if r == nil {
		r = &proto.ResourceLimits{}
	}
	limits := make([]rlimit, 0, len(initwire.Rlimits{}))
	for _, row := range [...]struct {
		name            string
		resource        int
		asked           *uint64
		script, process uint64
	}{
		{"as", unix.RLIMIT_AS, r.As, unlimited, unlimited},
		{"core", unix.RLIMIT_CORE, r.Core, 0, 0},
		{"cpu", unix.RLIMIT_CPU, r.Cpu, unlimited, unlimited},
		{"data", unix.RLIMIT_DATA, r.Data, unlimited, unlimited},
		{"fsize", unix.RLIMIT_FSIZE, r.Fsize, unlimited, unlimited},
		{"locks", unix.RLIMIT_LOCKS, r.Locks, unlimited, unlimited},
		{"memlock", unix.RLIMIT_MEMLOCK, r.Memlock, 64 << 10, 8 << 20},
		{"msgqueue", unix.RLIMIT_MSGQUEUE, r.Msgqueue, 819200, 819200},
		{"nice", unix.RLIMIT_NICE, r.Nice, 0, 0},
		{"nofile", unix.RLIMIT_NOFILE, r.Nofile, 1024, 1 << 20},
		{"nproc", unix.RLIMIT_NPROC, r.Nproc, 1024, unlimited},
		{"rss", unix.RLIMIT_RSS, r.Rss, unlimited, unlimited},
		{"rtprio", unix.RLIMIT_RTPRIO, r.Rtprio, 0, 0},
		{"sigpending", unix.RLIMIT_SIGPENDING, r.Sigpending, 1024, unlimited},
		{"stack", unix.RLIMIT_STACK, r.Stack, 8 << 20, 8 << 20},
	} {
		limit := rlimit{name: row.name, resource: row.resource, value: row.script}
		switch configured, isConfigured := s.opts.Rlimits[row.name]; {
		case row.asked != nil:
			limit.value, limit.exact = *row.asked, true
		case isConfigured:
			limit.value, limit.exact = configured, configured != unlimited
		case process:
			limit.value, limit.soft = row.process, row.resource == unix.RLIMIT_CORE || row.resource == unix.RLIMIT_STACK
		}
		limits = append(limits, limit)
	}
	return limits
}

// raisable returns the [initwire.Exec.Raisable] of limits.
func raisable(limits []rlimit) (resources uint16) {
	for _, limit := range limits {
		if limit.soft {
			resources |= 1 << limit.resource
		}
	}
	return resources
}

// A ceiling is init's hard limits. Nothing in a user namespace can raise them.
type ceiling struct {
	mu   sync.Mutex
	hard initwire.Rlimits
}

// grant raises init's limits to make room for a job's, and returns those.
func (s *Supervisor) grant(limits []rlimit) (values initwire.Rlimits, err error) {
	s.ceiling.mu.Lock()
	defer s.ceiling.mu.Unlock()
	for _, l := range limits {
		values[l.resource] = l.value
		if l.value <= s.ceiling.hard[l.resource] {
			continue
		}
		if err = errors.ErrUnsupported; s.opts.RaiseRlimit != nil {
			err = s.opts.RaiseRlimit(l.resource, l.value)
		}
		if err == nil {
			s.ceiling.hard[l.resource] = l.value
		} else if l.exact {
			return values, fault.Advise(
				fault.Denied.Of(fault.Job).Errorf("rlimit %s of %d is above the %d that this host grants: %w", l.name, l.value, s.ceiling.hard[l.resource], err),
				"ask for less, or give wardend a higher hard limit or CAP_SYS_RESOURCE")
		}
	}
	return values, nil
}
