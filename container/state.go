package container

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

// A state is a stage of a container's life.
type state depot.State

const (
	// born lasts until Create has applied all that its request asks for.
	born    state = "born"
	active        = state(depot.Active)
	paused        = state(depot.Paused)
	stopped       = state(depot.Stopped)
	// destroying begins when the snapshot is deleted. Clients see it as stopped.
	destroying state = "destroying"
	destroyed  state = "destroyed"
)

// transitions lists the states that can follow each state. Only reactivate leads
// from stopped to active, so that a Resume cannot undo a Stop that overtook it.
var transitions = map[state][]state{
	born:       {active},
	active:     {paused, stopped, destroying},
	paused:     {active, stopped, destroying},
	stopped:    {destroying},
	destroying: {destroyed},
}

// errDestroyed answers a request that raced with Destroy as if it had come later.
var errDestroyed = fault.NotFound.Of(fault.Container).Errorf("unknown handle")

// stored reports whether a container in this state has a snapshot in the depot.
func (s state) stored() bool { return s == active || s == paused || s == stopped }

// String returns the state as clients know it.
func (s state) String() string {
	if s == destroying || s == destroyed {
		return string(stopped)
	}
	return string(s)
}

// moveTo returns the edit that takes a container to the next state. It fails
// unless the transition is allowed. Staying in a state always is.
func moveTo(next state) edit {
	return func(s *depot.Snapshot) error {
		if from := state(s.State); from != next && !slices.Contains(transitions[from], next) {
			return wrongState(s, active, paused)
		}
		s.State = depot.State(next)
		return nil
	}
}

// reactivate is the edit of a Start. It drops the events, which have told why
// the container stopped and would hide the next reason.
func reactivate(s *depot.Snapshot) error {
	if state(s.State) != stopped {
		return wrongState(s, stopped)
	}
	s.State, s.Events = depot.Active, nil
	return nil
}

// require fails unless the container is in one of the given states.
func (c *instance) require(states ...state) error {
	if s := c.snapshot(); !slices.Contains(states, state(s.State)) {
		return wrongState(s, states...)
	}
	return nil
}

// requireUnstopped is require(active) for requests that need no process to run,
// and so also work on a paused container.
func (c *instance) requireUnstopped() error {
	if c.state() == paused {
		return nil
	}
	return c.require(active)
}

// wrongState returns the protocol's refusal of a request that needs another state.
func wrongState(s *depot.Snapshot, wanted ...state) error {
	current := state(s.State)
	if current == destroyed || current == destroying && slices.Contains(wanted, stopped) {
		return errDestroyed
	}
	names := make([]string, len(wanted))
	for i, w := range wanted {
		names[i] = "'" + w.String() + "'"
	}
	advice := "resume the container first"
	if current != paused {
		advice = "start the container first"
		if len(s.Events) > 0 {
			advice = fmt.Sprintf("its events: %s; %s", strings.Join(s.Events, ", "), advice)
		}
	}
	text := fmt.Sprintf("Container state must be one of %s, current state is '%s'", strings.Join(names, ", "), current)
	return fault.WrongState.Of(fault.Container).New(text, advice)
}
