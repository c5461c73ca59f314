package supervisor

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/proto"
)

const unlimited = math.MaxUint64

type resource struct {
	name     string
	number   int
	fallback uint64
	asked    *uint64
}

func resources(r *proto.ResourceLimits) [len(initwire.Rlimits{})]resource {
	if r == nil {
		r = &proto.ResourceLimits{}
	}
	return [...]resource{
		{"as", unix.RLIMIT_AS, unlimited, r.As},
		{"core", unix.RLIMIT_CORE, 0, r.Core},
		{"cpu", unix.RLIMIT_CPU, unlimited, r.Cpu},
		{"data", unix.RLIMIT_DATA, unlimited, r.Data},
		{"fsize", unix.RLIMIT_FSIZE, unlimited, r.Fsize},
		{"locks", unix.RLIMIT_LOCKS, unlimited, r.Locks},
		{"memlock", unix.RLIMIT_MEMLOCK, 65536, r.Memlock},
		{"msgqueue", unix.RLIMIT_MSGQUEUE, 819200, r.Msgqueue},
		{"nice", unix.RLIMIT_NICE, 0, r.Nice},
		{"nofile", unix.RLIMIT_NOFILE, 1024, r.Nofile},
		{"nproc", unix.RLIMIT_NPROC, 1024, r.Nproc},
		{"rss", unix.RLIMIT_RSS, unlimited, r.Rss},
		{"rtprio", unix.RLIMIT_RTPRIO, 0, r.Rtprio},
		{"sigpending", unix.RLIMIT_SIGPENDING, 1024, r.Sigpending},
		{"stack", unix.RLIMIT_STACK, 8 << 20, r.Stack},
	}
}

// A ceiling is init's hard limits. Nothing in a user namespace can raise them.
type ceiling struct {
	mu   sync.Mutex
	hard initwire.Rlimits
}

// rlimits returns a job's limits, having raised init's to make room for them.
// One that was asked for or configured is met or refused. A default, or a
// configured "unlimited", gives way to the most that the host grants.
func (s *Supervisor) rlimits(asked *proto.ResourceLimits) (limits initwire.Rlimits, err error) {
	s.ceiling.mu.Lock()
	defer s.ceiling.mu.Unlock()
	for _, r := range resources(asked) {
		limit, firm := r.fallback, false
		if configured, set := s.opts.Rlimits[r.name]; set {
			limit, firm = configured, configured != unlimited
		}
		if r.asked != nil {
			limit, firm = *r.asked, true
		}
		limits[r.number] = limit
		if limit <= s.ceiling.hard[r.number] {
			continue
		}
		if err = errors.ErrUnsupported; s.opts.RaiseRlimit != nil {
			err = s.opts.RaiseRlimit(r.number, limit)
		}
		if err == nil {
			s.ceiling.hard[r.number] = limit
		} else if firm {
			return limits, fault.Advise(
				fmt.Errorf("rlimit %s of %d is above the %d that this host grants: %w", r.name, limit, s.ceiling.hard[r.number], err),
				"ask for less, or give wardend a higher hard limit or CAP_SYS_RESOURCE")
		}
	}
	return limits, nil
}
