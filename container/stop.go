package container

import (
	"time"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// termGrace is how long processes have between TERM and KILL.
const termGrace = 10 * time.Second

// stopForGood is the edit of a stop that was asked for, which no reboot undoes.
var stopForGood = together(moveTo(stopped), editMain(func(m *depot.Main) { m.StaysStopped = true }))

// BeforeStop closes the container to new jobs. The server does that ahead of its
// own Stop, which must not undo a Start that has come in between.
func (h hooks) BeforeStop(*proto.StopRequest, *proto.StopResponse) error {
	if s := h.c.snapshot(); h.peer != nil && (state(s.State) != stopped || s.Main != nil && !s.Main.StaysStopped) {
		h.c.note(stopForGood)
	}
	return nil
}

// DoStop ends every process but init, which still has statuses to report.
func (h hooks) DoStop(req *proto.StopRequest, res *proto.StopResponse) error {
	grace := termGrace
	if req.GetKill() {
		grace = 0
	} else if req.Timeout != nil {
		grace = time.Duration(req.GetTimeout()) * time.Second
	}
	if req.GetBackground() {
		go func() {
			_, err := h.c.endProcesses(grace)
			h.c.warn("stop", err)
		}()
		return nil
	}
	killed, err := h.c.endProcesses(grace)
	if killed && h.peer != nil && h.peer.Features().Has(feature.StopTimeout) {
		res.Killed = &killed
	}
	return err
}

// AfterStop acknowledges only a Stop that the next server will know of.
func (h hooks) AfterStop(*proto.StopRequest, *proto.StopResponse) error { return h.c.record.flush() }

func (c *instance) endProcesses(grace time.Duration) (killed bool, err error) {
	c.ending.RLock()
	defer c.ending.RUnlock()
	if s := c.state(); s == active || s == paused {
		return false, nil // A Start has overtaken the Stop, and ended the processes itself.
	}
	c.awaitStarts()
	c.awaitServing()
	return c.machine.EndProcesses(grace)
}

// awaitStarts waits for jobs and pauses that passed their check of the state
// before it changed.
func (c *instance) awaitStarts() {
	c.starting.Lock()
	defer c.starting.Unlock()
}

// stopFor stops the container by the server's own decision, and reports whether
// the event is new. The event and the state show at once, and the processes end
// in the background.
func (c *instance) stopFor(event string) (first bool) {
	if c.outlastsShutdown() {
		return false
	}
	first = c.note(func(s *depot.Snapshot) error {
		_ = moveTo(stopped)(s) // A container that is being destroyed still gets the event.
		return addEvent(event)(s)
	})
	if first {
		c.host.log.Warn("stopping a container", "handle", c.handle(), "reason", event)
		go c.finishStop()
	}
	return first
}

// outlastsShutdown reports whether the host is going down under a kept container.
// Its record must then stay as it is, for the next boot to go by.
func (c *instance) outlastsShutdown() bool { return c.exported.Keep && cgroup.HostStopping() }

func (c *instance) finishStop() {
	_, _ = c.dispatch(nil, &proto.StopRequest{Handle: new(c.handle())}) // dispatch logs a failure.
}
