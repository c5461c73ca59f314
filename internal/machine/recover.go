package machine

import (
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
)

// A Recovered is a container that an earlier server left. If its snapshot says
// that it needs a boot, its machine has been reset.
type Recovered struct {
	Machine  *Machine
	Snapshot *depot.Snapshot
	// Corrected means that the snapshot differs from the stored one and should be saved.
	Corrected bool
	// HasProcesses means that more than init runs in the machine.
	HasProcesses bool

	// damaged means that the snapshot is made up, because the stored one cannot be read.
	damaged bool
}

// Recover returns the containers in the depot, oldest first. It brings the kernel
// in line with their records and clears away the dead, unless the host is
// read-only. The caller must then call [Machine.Observe] on each writable one.
func (h *Host) Recover(ctx context.Context) ([]*Recovered, error) {
	r := h.resources
	entries, err := r.depot.Scan()
	if err != nil {
		return nil, err
	}
	living, dead := r.classify(entries, (*Machine).presence)
	if h.readOnly != nil {
		for _, c := range living {
			if c.Snapshot.NeedsBoot {
				c.Snapshot.State = depot.Stopped
			}
		}
		return living, nil
	}
	if err := r.initFeatures(entries); err != nil {
		return nil, err
	}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	revokeRules(living, dead)
	if err := r.restoreFirewall(ctx, living); err != nil {
		return nil, err
	}

	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	for _, c := range living {
		group.Go(func() error { c.reattach(); return nil })
	}
	_ = group.Wait() // One container's trouble is logged and stops no other.
	r.restoreNames(living)
	r.volumes.Settle()
	for _, m := range dead {
		r.pools.restore(m.allocation.Subnet, m.allocation.IDs)
		// An image whose name has moved on goes with its last user. It may be gone already.
		_ = m.retainImage()
	}
	for _, m := range dead {
		m.Discard()
	}
	// It is better to serve clients a moment late than on a half-cleared host.
	moment, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	r.teardowns.wait(moment)

	go h.warmUp()
	return living, nil
}

func (r *resources) restoreFirewall(ctx context.Context, living []*Recovered) error {
	var policies []firewall.Policy
	for _, c := range living {
		m := c.Machine
		if c.damaged {
			held, err := r.firewall.Adopt(ctx, m.allocation.ID, m.link.ContainerIP())
			if err != nil {
				return err
			}
			c.Snapshot.Mappings, c.Snapshot.Egress = held.Mappings, held.Egress
		}
		m.restorePorts(c.Snapshot.Mappings)
		policies = append(policies, m.policy(c.Snapshot.Settings))
	}
	if err := r.restoreSharedPorts(ctx, living); err != nil {
		return err
	}
	if err := r.firewall.Start(ctx, policies); err != nil {
		return r.restoreFirewallOneByOne(ctx, living, policies)
	}
	return nil
}

// restoreFirewallOneByOne undoes a NetOut that was recorded just before a crash
// and that iptables refuses. Such a rule can only be its container's latest.
func (r *resources) restoreFirewallOneByOne(ctx context.Context, living []*Recovered, policies []firewall.Policy) error {
	for i, p := range policies {
		policies[i].Egress = firewall.WithoutLatest(p.Egress)
	}
	if err := r.firewall.Start(ctx, policies); err != nil {
		return err
	}
	for i, c := range living {
		if len(c.Snapshot.Egress) == 0 {
			continue
		}
		if err := r.firewall.Set(ctx, c.Machine.policy(c.Snapshot.Settings)); err != nil {
			c.Machine.warn("restore the latest NetOut rule, which is dropped", err)
			c.Snapshot.Egress, c.Corrected = policies[i].Egress, true
		}
	}
	return nil
}

// reattach takes up one machine where the last server left it.
func (c *Recovered) reattach() {
	m := c.Machine
	m.warn("find the container's image", m.retainImage())
	m.warn("make the container's link fail closed", m.link.Mark())
	m.retainVolumes(c.Snapshot)
	m.warn("mount the container's disk", m.disk.Recover())
	if c.Snapshot.NeedsBoot {
		m.warn("reset the container", m.Reset())
		c.Snapshot.Allocation, c.Snapshot.Baseline.OOMKills, c.Corrected = m.Allocation(), 0, !c.damaged
	}
	m.setBaseline(c.Snapshot.Baseline)
	group := m.cgroup()
	procs, err := group.Procs()
	if err == nil {
		m.run.Load().sandbox, err = sandbox.Find(procs, group.Holds)
	}
	if !errors.Is(err, sandbox.ErrGone) {
		m.warn("find the container's init", err)
	}
	c.HasProcesses = len(procs) > 1

	if c.damaged {
		m.warn("keep the damaged snapshot", depot.KeepDamaged(m.dir))
	} else {
		c.restoreLimits()
	}
	if c.Snapshot.State == depot.Paused {
		m.warn("pause the container", m.Freeze())
	} else {
		m.warn("resume the container", m.Thaw())
	}
}

// restoreLimits completes a change that was recorded and perhaps never applied.
func (c *Recovered) restoreLimits() {
	m, limits := c.Machine, &c.Snapshot.Limits
	changes := append(m.limitChanges(depot.Limits{Cores: limits.Cores, Disk: limits.Disk}, *limits),
		// These two can be lifted, so even a zero may be the change that was cut short.
		func() error { return m.cgroup().SetCores(limits.Cores) },
		func() error { return m.disk.Limit(limits.Disk) })
	for _, change := range changes {
		m.warn("restore the container's limits", change())
	}
	// If the kernel refuses the memory limit, the record is undone as the request would have done.
	if inForce, err := m.MemoryLimit(); err == nil && limits.Memory != 0 && inForce != limits.Memory {
		limits.Memory, c.Corrected = inForce, true
	}
}
