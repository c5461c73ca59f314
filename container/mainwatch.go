package container

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// attachPatience is how long a container that is to be removed waits for the
// Attach of the client that launched it. One that has begun outlasts a Destroy.
const attachPatience = 10 * time.Second

// A mainWatch turns what init reports of a main process into events and state.
// A process may end before its start has been announced, so the watch begins
// only then, and catches up.
type mainWatch struct {
	// id is the latest job that was started as the main process.
	id atomic.Uint32
	// seen is the last status that clients were told of.
	seen atomic.Pointer[supervisor.Status]

	mu sync.Mutex // guards the fields below, and is held while a status is acted on
	// job is nil while none is followed.
	job *supervisor.Job
	// remove has the server destroy the container. It is nil until clients can find that.
	remove func()
}

// Registered tells a container that clients can find it. It calls remove, which
// must not block, if it is to be destroyed because its main process has ended.
func (c Container) Registered(remove func()) {
	c.c.main.mu.Lock()
	c.c.main.remove = remove
	c.c.main.mu.Unlock()
	c.c.followMain()
}

// followMain begins to act on the recorded job of the main process, if there is one.
func (c *instance) followMain() {
	w := &c.main
	w.mu.Lock()
	defer w.mu.Unlock()
	main := c.snapshot().Main
	if main == nil || w.job != nil && w.job.ID() == main.Job {
		return
	}
	if main.LastExit != nil {
		go c.afterMain(false, w.remove)
		return
	}
	w.seen.Store(&supervisor.Status{})
	var err error
	if w.job, err = c.machine.Jobs().Job(main.Job); err != nil {
		c.mainChanged(supervisor.Status{State: supervisor.StateExited, LastExit: &supervisor.Exit{Lost: true}})
		return
	}
	c.mainChanged(w.job.Status())
}

// reviewMain acts on a job's new status, if it is the one that is followed.
func (c *instance) reviewMain(job uint32) {
	w := &c.main
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.job != nil && w.job.ID() == job {
		c.mainChanged(w.job.Status())
	}
}

// mainChanged records and publishes a status. The caller holds c.main.mu.
func (c *instance) mainChanged(now supervisor.Status) {
	before := c.main.seen.Load()
	if before.State == supervisor.StateExited {
		return
	}
	mustStop := now.State == supervisor.StateExited && c.recordMainExit(now)
	c.main.seen.Store(&now)

	restarted := now.Restarts > before.Restarts
	if restarted {
		c.publishMain("restart", now)
	}
	if now.Health != before.Health && now.Health > supervisor.HealthStarting {
		c.publishMain("health", now)
	}
	if now.State != supervisor.StateRunning && (restarted || before.State == supervisor.StateRunning) {
		c.publishMain("exit", now)
	}
	if now.State == supervisor.StateExited {
		go c.afterMain(mustStop, c.main.remove)
	}
}

// recordMainExit stops the container, and reports whether it was still running.
func (c *instance) recordMainExit(status supervisor.Status) (wasRunning bool) {
	exit := status.LastExit
	interrupted := exit.Lost || status.ShutDown || c.outlastsShutdown()
	c.note(func(s *depot.Snapshot) error {
		wasRunning = s.State == depot.Active || s.State == depot.Paused
		_ = moveTo(stopped)(s) // A container that is being destroyed still gets the exit.
		return editMain(func(m *depot.Main) {
			m.LastExit = &depot.MainExit{Code: exit.Code, Signal: exit.Signal, OutOfMemory: exit.OutOfMemory, Lost: exit.Lost, Restarts: status.Restarts}
			m.StaysStopped = m.StaysStopped || wasRunning && !interrupted
		})(s)
	})
	return wasRunning
}

// afterMain ends what the main process left, and has the container removed if its
// Launch asked for that.
func (c *instance) afterMain(mustStop bool, remove func()) {
	if mustStop {
		c.finishStop()
	}
	main := c.snapshot().Main
	if !main.Remove || remove == nil {
		return
	}
	if main.Attach {
		select {
		case <-time.After(attachPatience):
		case <-c.lifetime.Done():
		}
	}
	// The Stop or Destroy that ended the process must not fail because of this one.
	if c.lockEnding(c.lifetime) != nil {
		return
	}
	if c.ending.Unlock(); c.state() == stopped {
		remove()
	}
}

func (c *instance) publishMain(kind string, status supervisor.Status) {
	main := c.snapshot().Main
	event := &proto.EventsResponse{Type: &kind, Handle: new(c.handle()), ContainerId: new(c.exported.ID), JobId: &main.Job, Main: mainToWire(main, status)}
	if kind == "exit" {
		event.ExitStatus, event.Exit = new(status.LastExit.Status()), status.LastExit.Details(c.host.config.Server.Features)
	}
	c.host.events.Publish(event)
}
