package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
)

// Reset ends what is left of a machine's init, namespaces and link, and gives it
// a new, empty cgroup. Its jobs are recorded as lost. Its files and allocation
// stay, but [Machine.Allocation] may name another cgroup and boot afterwards.
//
// Handlers are told nothing more until [Machine.Observe] is called again. No
// other change may be under way during Reset or [Machine.Boot].
func (m *Machine) Reset() error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	m.handlers.Store(nil)
	m.needsBoot.Store(true)
	ctx, cancel := kernelContext()
	defer cancel()

	old := m.run.Load()
	if err := m.halt(ctx); err != nil {
		return err
	}
	if err := errors.Join(old.awaitExit(ctx), m.link.Remove(), old.cgroup.Remove(ctx)); err != nil {
		return fmt.Errorf("reset the container: %w", err)
	}
	// On cgroup v1 the parent moves with the server's own cgroup.
	next := newRun(m.host.boot, m.host.cgroups.Group(m.allocation.ID))
	if err := m.host.depot.Reallocate(m.dir, m.allocationOf(next)); err != nil {
		return err
	}
	// With a cgroup and a supervisor, the machine answers like any whose init died.
	if err := next.cgroup.Make(); err != nil {
		return err
	}
	old.detach()
	m.warn("watch the container's memory", m.supervise(next))
	m.run.Store(next)
	return next.awaitExit(ctx)
}

// awaitExit waits until the supervisor of a dead init has recorded the end of
// every job. A new init would not know them, and they would be forgotten.
func (r *run) awaitExit(ctx context.Context) error {
	if r.jobs == nil {
		return nil
	}
	select {
	case <-r.exitReported:
		return r.jobs.Settle(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Boot starts a machine that was [Machine.Reset] on the files that it has, with
// the snapshot's mounts and settings. If it fails, the machine is reset again.
func (m *Machine) Boot(s *depot.Snapshot) error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	err := m.bootAgain(s)
	if err != nil {
		m.warn("reset the container", m.Reset())
		m.warn("restore the container's settings", m.Apply(depot.Settings{}, s.Settings))
	}
	return err
}

func (m *Machine) bootAgain(s *depot.Snapshot) error {
	mounts, err := recordedMounts(s.Mounts)
	if err != nil {
		return err
	}
	resolvConf, err := m.host.resolvConf()
	if err != nil {
		return err
	}
	if m.policy(s.Settings).UsesResolver() {
		resolvConf = m.withResolver(resolvConf, s.Settings) // Once its limit is back, a full disk could not take the file.
	}
	ports := slices.Clip(s.Mappings)
	if s.SharedPort != nil {
		ports = append(ports, s.SharedPort.Mapping())
	}
	if err := errors.Join(m.checkPorts(ports), m.retainImage(), m.readyDisk()); err != nil {
		return err
	}
	old := m.run.Load()
	old.detach()
	next := newRun(old.boot, old.cgroup)
	spec := m.spec(next)
	spec.ResolvConf, spec.Reuse = resolvConf, true
	spec.SetID = SetIDOf(s)
	spec.SetID.Honour = spec.SetID.Honour && m.host.config.Server.Features.Has(feature.Setuid)
	err = m.boot(next, spec)
	if next.jobs != nil {
		m.run.Store(next)
	}
	if err != nil {
		return err
	}
	if err := m.mountAgain(s, mounts); err != nil {
		return err
	}
	m.needsBoot.Store(false)
	return m.Apply(depot.Settings{}, s.Settings)
}

// readyDisk mounts the disk, repairs it if it has failed, and lifts its limits.
// An overlay that cannot make its work directory would come up read-only.
func (m *Machine) readyDisk() error {
	err := m.disk.Recover()
	if err != nil || m.DiskFailed() {
		ctx, cancel := kernelContext()
		defer cancel()
		err = m.disk.Repair(ctx)
	}
	if err != nil {
		return err
	}
	return m.disk.Limit(disk.Limits{})
}

// TakeBaseline makes the kills and the excess of inodes so far count no more.
func (m *Machine) TakeBaseline() (b depot.Baseline, err error) {
	if b.OOMKills, err = m.cgroup().OOMKills(); err != nil {
		return b, err
	}
	if b.Inodes, err = m.disk.InodesPastLimit(); err != nil {
		return b, err
	}
	m.setBaseline(b)
	return b, nil
}

func (m *Machine) setBaseline(b depot.Baseline) {
	m.run.Load().oomBaseline.Store(b.OOMKills)
	m.disk.TolerateInodes(b.Inodes)
}
