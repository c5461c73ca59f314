package container

import (
	"github.com/warden/warden/proto"
)

// DoPause freezes every process. Pausing twice is fine.
func (h hooks) DoPause(*proto.PauseRequest, *proto.PauseResponse) error {
	return h.c.switchTo(paused, h.c.machine.Freeze)
}

// DoResume thaws the container. Resuming an active one is fine.
func (h hooks) DoResume(*proto.ResumeRequest, *proto.ResumeResponse) error {
	return h.c.switchTo(active, h.c.machine.Thaw)
}

// switchTo records a move between active and paused, and then makes it. A Stop
// that comes meanwhile keeps its state, and thaws the container afterwards.
func (c *instance) switchTo(next state, apply func() error) error {
	c.starting.Lock()
	defer c.starting.Unlock()
	old := c.state()
	if err := c.require(active, paused); err != nil || old == next {
		return err
	}
	if err := c.record.commit(moveTo(next)); err != nil {
		return err
	}
	c.awaitServing()
	err := apply()
	if err != nil {
		c.note(moveTo(old))
		c.awaitServing()
	}
	return err
}
