package container

import (
	"slices"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// Events in a container's Info. The DEA shows the first as the reason of a crash.
const (
	eventOutOfMemory = "out of memory"
	eventOutputLimit = "command exceeded maximum output"
	eventInodeLimit  = "inode limit exceeded"
	eventInitDied    = "init process died"
	eventDamaged     = "snapshot damaged"
)

// checkMemory stops the container if the kernel has killed one of its processes.
func (c *instance) checkMemory() {
	if slices.Contains(c.snapshot().Events, eventOutOfMemory) {
		return
	}
	if kills, err := c.Cgroup.OOMKills(); err == nil && kills > 0 && c.stopFor(eventOutOfMemory) {
		c.publish("out-of-memory")
	}
}

// jobExited runs before the job's waiters reply, so that their Info says why it ended.
func (c *instance) jobExited(job uint32, exit supervisor.Exit) {
	c.checkMemory()
	if exit.OutputExceeded {
		c.note(func(s *depot.Snapshot) bool { return addEvent(s, eventOutputLimit) })
	}
	c.host.events.Publish(&proto.EventsResponse{Type: new("exit"), Handle: new(c.handle()), JobId: &job, ExitStatus: new(exit.Status())})
}

func (c *instance) initExited() {
	c.checkMemory()
	if !slices.Contains(c.snapshot().Events, eventOutOfMemory) {
		c.stopFor(eventInitDied)
	}
}

func (c *instance) publish(kind string) {
	c.host.events.Publish(&proto.EventsResponse{Type: &kind, Handle: new(c.handle())})
}

// listen feeds the event stream from the requests that change a container's state.
func (h *Host) listen() error {
	for _, kind := range []string{"create", "stop", "pause", "resume", "destroy"} {
		if err := h.table.Listen("after_"+kind, func(c hooks, _, _ proto.Payload) { c.publish(kind) }); err != nil {
			return err
		}
	}
	return nil
}
