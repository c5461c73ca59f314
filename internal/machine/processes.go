package machine

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"
)

// Freeze stops every process where it is.
func (m *Machine) Freeze() error {
	ctx, cancel := kernelContext()
	defer cancel()
	return m.cgroup().Freeze(ctx)
}

// Thaw undoes [Machine.Freeze].
func (m *Machine) Thaw() error { return m.cgroup().Thaw() }

// EndProcesses ends every process but init, which still has statuses to report.
// They get TERM and the grace period before KILL, or KILL at once if that is 0.
// A main process goes first. killed reports that some outlasted the period.
func (m *Machine) EndProcesses(grace time.Duration) (killed bool, err error) {
	deadline := time.Now().Add(grace)
	if killed, err = m.stopMain(grace); err == nil && grace > 0 && !killed {
		killed, err = m.terminate(deadline)
	}
	if err != nil {
		return false, fmt.Errorf("stop the container: %w", err)
	}
	ctx, cancel := kernelContext()
	defer cancel()
	if err := m.cgroup().Kill(ctx, m.initPid()); err != nil {
		return false, fmt.Errorf("stop the container: %w", err)
	}
	m.suspendNames()
	// An init that does not answer must not keep its container from stopping.
	ctx, cancel = context.WithTimeout(ctx, initPatience)
	defer cancel()
	if err := m.Jobs().Settle(ctx); ctx.Err() != nil {
		m.warn("collect the jobs' statuses", err)
	}
	return killed, nil
}

// terminate sends TERM and waits until the processes are gone or their time is up.
func (m *Machine) terminate(deadline time.Time) (outlasted bool, err error) {
	group := m.cgroup()
	left, err := group.Signal(syscall.SIGTERM, m.initPid())
	if err == nil && left > 0 {
		err = group.Thaw()
	}
	for pause := time.Millisecond; err == nil && left > 0 && time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
		left, err = group.Signal(0, m.initPid())
	}
	return left > 0, err
}

// Halt returns once nothing of the machine runs or can be reached. The handlers
// are not told of init's death.
func (m *Machine) Halt() error {
	m.handlers.Store(nil)
	m.destroyed.Store(true)
	ctx, cancel := kernelContext()
	defer cancel()
	if err := m.halt(ctx); err != nil {
		return err
	}
	// Jobs that init never reported have ended with it.
	m.warn("collect the jobs' statuses", m.Jobs().Settle(ctx))
	return nil
}

func (m *Machine) halt(ctx context.Context) error {
	m.suspendNames()
	if err := errors.Join(m.link.Down(), m.cgroup().Kill(ctx, 0)); err != nil {
		return fmt.Errorf("halt the container: %w", err)
	}
	return nil
}
