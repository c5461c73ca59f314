package container

import (
	"errors"
	"slices"

	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// Events in a container's Info. The DEA shows the first as the reason of a crash.
const (
	eventOutOfMemory = "out of memory"
	eventOutputLimit = "command exceeded maximum output"
	eventInitDied    = "init process died"
	// The reason follows this one.
	eventBootFailed = "failed to start: "
)

var errKnownEvent = errors.New("the event is already recorded")

// addEvent returns the edit that records an event, which is refused the second time.
func addEvent(event string) edit {
	return func(s *depot.Snapshot) error {
		if slices.Contains(s.Events, event) {
			return errKnownEvent
		}
		s.Events = append(slices.Clip(s.Events), event)
		return nil
	}
}

// observe has the container react to what happens in its machine, and reports
// whether init is alive.
func (c *instance) observe() (alive bool) {
	return c.machine.Observe(machine.Handlers{
		JobExited: c.jobExited, JobChanged: c.jobChanged, InitExited: c.initExited,
		MemoryEvent: c.checkMemory, KilledForMemory: c.killedForMemory,
		Failed: func(reason string) { c.stopFor(reason) },
	})
}

// jobExited runs before the job's waiters reply, so that their Info says why it ended.
func (c *instance) jobExited(job uint32, exit supervisor.Exit) {
	c.checkMemory()
	if exit.OutputExceeded {
		c.note(addEvent(eventOutputLimit))
	}
	if job == c.main.id.Load() {
		return // mainChanged publishes the end of each of its runs.
	}
	c.host.events.Publish(&proto.EventsResponse{
		Type: new("exit"), Handle: new(c.handle()), ContainerId: new(c.exported.ID), JobId: &job,
		ExitStatus: new(exit.Status()), Exit: exit.Details(c.host.config.Server.Features),
	})
}

func (c *instance) jobChanged(job uint32, before, after supervisor.Status) {
	if after.Blocked != before.Blocked {
		kind := "unblocked"
		if after.Blocked {
			kind = "blocked"
		}
		c.host.events.Publish(&proto.EventsResponse{Type: &kind, Handle: new(c.handle()), ContainerId: new(c.exported.ID), JobId: &job})
	}
	c.reviewMain(job)
	c.reviewServing()
}

func (c *instance) initExited() {
	c.checkMemory()
	if s := c.snapshot(); s.SurvivesOOM || !slices.Contains(s.Events, eventOutOfMemory) {
		c.stopFor(eventInitDied)
	}
}

func (c *instance) publish(kind string) {
	c.host.events.Publish(&proto.EventsResponse{Type: &kind, Handle: new(c.handle()), ContainerId: new(c.exported.ID)})
}

// publishStateChanges feeds the event stream from the requests that change a
// container's state. The server's registry publishes "create" and "destroy",
// because it alone knows when those are true for List and Info.
func publishStateChanges(table *dispatch.Table[hooks]) error {
	for _, kind := range []string{"stop", "pause", "resume"} {
		if err := table.Listen("after_"+kind, func(h hooks, _, _ proto.Payload) { h.c.publish(kind) }); err != nil {
			return err
		}
	}
	return nil
}
