package cgroup

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Freeze suspends every process and returns when none runs. If ctx ends first
// it thaws them again.
func (g Group) Freeze(ctx context.Context) error {
	if err := g.freezeWithRetries(ctx); err != nil {
		return errors.Join(fmt.Errorf("freeze cgroup %s: %w", g.Path, err), g.thawIfPresent())
	}
	return nil
}

// freezeWithRetries thaws a group that does not freeze, and tries again. A process
// cannot be frozen while it waits for another in some ways, as for init's answer to
// an intercepted call, and the other may be frozen already. The attempts grow
// longer, since a process may only be waiting for a slow disk.
func (g Group) freezeWithRetries(ctx context.Context) error {
	for patience := 10 * time.Millisecond; ; patience += patience / 8 {
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := g.awaitFrozen(attempt)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		if err := g.Thaw(); err != nil {
			return err
		}
		time.Sleep(patience / 10)
	}
}

func (g Group) awaitFrozen(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		// v1 can miss a process that was forking; asking again catches it.
		if err := g.setFrozen(true); err != nil {
			return false, err
		}
		return g.Frozen()
	})
}

// Frozen reports whether every process is suspended.
func (g Group) Frozen() (bool, error) {
	if g.v2() {
		events, err := readTable(g.file(unified, "cgroup.events"))
		return events["frozen"] == 1, err
	}
	state, err := read(g.file(freezer, "freezer.state"))
	return state == "FROZEN", err
}

// Thaw lets the processes run. It does nothing to a group that is not frozen.
func (g Group) Thaw() error { return g.setFrozen(false) }

func (g Group) thawIfPresent() error {
	if err := g.Thaw(); !gone(err) {
		return err
	}
	return nil
}

func (g Group) setFrozen(frozen bool) error {
	v1, v2 := "THAWED", "0"
	if frozen {
		v1, v2 = "FROZEN", "1"
	}
	if g.v2() {
		return write(g.file(unified, "cgroup.freeze"), v2)
	}
	return write(g.file(freezer, "freezer.state"), v1)
}
