package machine

import (
	"sync"
	"sync/atomic"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/sandbox"
)

// A run is the part of a machine that lasts only as long as one init. A boot
// fills in a new one and then replaces the old, so readers need no lock.
type run struct {
	// boot is the id of the kernel's boot that the run belongs to.
	boot   string
	cgroup cgroup.Group
	// sandbox is nil if init never started, or was dead at recovery.
	sandbox *sandbox.Sandbox
	// jobs is nil until the run is supervised, which on a read-only server is never.
	jobs       *supervisor.Supervisor
	unwatchOOM func()
	detached   sync.Once

	initExited atomic.Bool
	// exitReported is closed once the handlers have been told of init's exit.
	exitReported chan struct{}
	// oomBaseline is how many of the cgroup's kills came before the last Start.
	oomBaseline atomic.Uint64
}

func newRun(boot string, group cgroup.Group) *run {
	return &run{boot: boot, cgroup: group, exitReported: make(chan struct{})}
}

func (r *run) initAlive() bool { return r.sandbox != nil && !r.initExited.Load() }

func (r *run) oomKills() (uint64, error) {
	kills, err := r.cgroup.OOMKills()
	return kills - min(kills, r.oomBaseline.Load()), err
}

func (r *run) detach() {
	r.detached.Do(func() {
		if r.jobs != nil {
			r.jobs.Close()
		}
		if r.unwatchOOM != nil {
			r.unwatchOOM()
		}
		if r.sandbox != nil {
			r.sandbox.Close()
		}
	})
}

func (m *Machine) cgroup() cgroup.Group { return m.run.Load().cgroup }

// sandbox returns nil if init is dead.
func (m *Machine) sandbox() *sandbox.Sandbox {
	if r := m.run.Load(); r.initAlive() {
		return r.sandbox
	}
	return nil
}

// InitAlive reports whether the machine's init runs.
func (m *Machine) InitAlive() bool { return m.sandbox() != nil }

// initPid returns 0 if init is dead.
func (m *Machine) initPid() int {
	if s := m.sandbox(); s != nil {
		return s.Pid()
	}
	return 0
}
