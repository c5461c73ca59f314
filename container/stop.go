package container

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// termGrace is how long processes have between TERM and KILL.
const termGrace = 10 * time.Second

// BeforeStop closes the container to new jobs.
func (h hooks) BeforeStop(*proto.StopRequest, *proto.StopResponse) error {
	h.markStopped()
	return nil
}

// AfterStop acknowledges only a Stop that the next server will know of.
func (h hooks) AfterStop(*proto.StopRequest, *proto.StopResponse) error { return h.saveNotes() }

// DoStop ends every process but init, which still has statuses to report.
func (h hooks) DoStop(req *proto.StopRequest, _ *proto.StopResponse) error {
	if req.GetBackground() {
		go func() { h.warn("stop", h.endProcesses(req.GetKill())) }()
		return nil
	}
	return h.endProcesses(req.GetKill())
}

func (c *instance) markStopped() {
	c.note(func(s *depot.Snapshot) bool {
		before := s.State
		s.State = depot.Stopped
		return before != depot.Stopped
	})
}

// awaitStarts waits for jobs and pauses that passed their check of the state
// before it changed.
func (c *instance) awaitStarts() {
	c.starting.Lock()
	defer c.starting.Unlock()
}

func (c *instance) endProcesses(kill bool) error {
	c.awaitStarts()
	ctx, cancel := kernelContext()
	defer cancel()
	if !kill {
		if err := c.terminate(ctx); err != nil {
			return fmt.Errorf("stop the container: %w", err)
		}
	}
	if err := c.Cgroup.Kill(ctx, c.initPid()); err != nil {
		return fmt.Errorf("stop the container: %w", err)
	}
	// An init that does not answer must not keep its container from stopping.
	ctx, cancel = context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if err := c.jobs.Settle(ctx); ctx.Err() != nil {
		c.warn("collect the jobs' statuses", err)
	}
	return nil
}

// terminate sends TERM and waits until the processes are gone or their time is up.
func (c *instance) terminate(ctx context.Context) error {
	left, err := c.Cgroup.Signal(syscall.SIGTERM, c.initPid())
	if err == nil && left > 0 {
		err = c.Cgroup.Thaw()
	}
	deadline := time.Now().Add(termGrace)
	for pause := time.Millisecond; err == nil && left > 0 && time.Now().Before(deadline) && ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
		left, err = c.Cgroup.Signal(0, c.initPid())
	}
	return err
}

// stopFor stops the container by the server's own decision. The event and the
// state show at once; the processes go in the background.
func (c *instance) stopFor(event string) (first bool) {
	first = c.note(func(s *depot.Snapshot) bool {
		s.State = depot.Stopped
		return addEvent(s, event)
	})
	if first {
		c.host.log.Warn("stopping a container", "handle", c.handle(), "reason", event)
		go c.finishStop()
	}
	return first
}

func (c *instance) finishStop() {
	_, _ = c.dispatch(nil, &proto.StopRequest{Handle: new(c.handle())}) // dispatch logs a failure
}
