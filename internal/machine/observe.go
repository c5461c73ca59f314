package machine

import (
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/kernel/sandbox"
)

// Handlers are told what happens in a machine. They may be called concurrently.
type Handlers struct {
	// JobExited runs before anyone who waits for the job learns of its exit.
	JobExited func(job uint32, exit supervisor.Exit)
	// JobChanged is told of each new status of a job, in order. It must not wait for init.
	JobChanged func(job uint32, before, after supervisor.Status)
	// MemoryEvent means that [Machine.OOMKills] may have grown.
	MemoryEvent func()
	// KilledForMemory is asked about each job that ends by a kill.
	KilledForMemory func() bool
	InitExited      func()
	// Failed means that the container must be stopped, for the reason given.
	Failed func(reason string)
}

// Observe sends what happens from now on to handlers, and reports whether init
// is still alive. For a recovered machine, they are first told what happened
// while no server ran.
func (m *Machine) Observe(handlers Handlers) (alive bool) {
	m.handlers.Store(&handlers)
	if r := m.run.Load(); r.jobs == nil {
		m.warn("watch the container's memory", m.supervise(r))
		m.reportDisk(m.disk.Health())
	}
	m.disk.Watch(m.reportDisk)
	return m.InitAlive()
}

func (m *Machine) notify(call func(*Handlers)) {
	if handlers := m.handlers.Load(); handlers != nil {
		call(handlers)
	}
}

// supervise connects to the machine's init and watches its memory.
func (m *Machine) supervise(r *run) (err error) {
	server := m.host.config.Server
	r.jobs = supervisor.Open(supervisor.Options{
		Dir: m.dir, UID: m.allocation.IDs.UID, Durable: m.allocation.Keep,
		Features: server.Features, OutputLimit: server.JobOutputLimit,
		Rlimits: server.Rlimits, SyslogSocket: server.SyslogSocket, Log: m.host.log.With("id", m.allocation.ID),
		RaiseRlimit: func(resource int, hard uint64) error {
			if r.sandbox == nil {
				return sandbox.ErrGone
			}
			return r.sandbox.RaiseRlimit(resource, hard)
		},
		OutOfMemory: func() (killed bool) {
			m.notify(func(h *Handlers) { killed = h.KilledForMemory() })
			return killed
		},
		OnExit: func(job uint32, exit supervisor.Exit) {
			m.notify(func(h *Handlers) { h.JobExited(job, exit) })
		},
		OnChange: func(job uint32, before, after supervisor.Status) {
			m.notify(func(h *Handlers) { h.JobChanged(job, before, after) })
		},
		OnInitExit: func() {
			defer close(r.exitReported)
			r.initExited.Store(true)
			m.notify(func(h *Handlers) { h.InitExited() })
		},
	})
	r.jobs.Connect() // Only now, because the handlers of its first reports look at r.jobs.
	r.unwatchOOM, err = m.host.oom.Watch(r.cgroup, func() {
		m.notify(func(h *Handlers) { h.MemoryEvent() })
	})
	return err
}

// Detach lets go of a machine without disturbing it.
func (m *Machine) Detach() {
	m.handlers.Store(nil)
	m.run.Load().detach()
}
