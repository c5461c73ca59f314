package machine

import (
	"errors"
	"os"
	"slices"

	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
)

// Check refuses a change that must not even be recorded, because recovery could
// not apply it either.
func (m *Machine) Check(old, next depot.Settings) error {
	if next.Limits.Disk != old.Limits.Disk {
		return m.disk.Check(next.Limits.Disk)
	}
	return nil
}

// Apply changes in the kernel what differs between two settings, and stops at
// the first refusal. A single limit or rule that is refused stays as it was.
// Calls must not be concurrent.
func (m *Machine) Apply(old, next depot.Settings) error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	for _, change := range m.limitChanges(old.Limits, next.Limits) {
		if err := change(); err != nil {
			return err
		}
	}
	if slices.Equal(old.Mappings, next.Mappings) && slices.Equal(old.Egress, next.Egress) && slices.Equal(old.Groups, next.Groups) {
		return nil
	}
	ctx, cancel := kernelContext()
	defer cancel()
	if err := m.host.revocations.await(ctx, next.Egress); err != nil {
		return err
	}
	return m.applyNetwork(ctx, old, next)
}

// limitChanges returns the steps that lead from one set of limits to another.
// The cap on cores comes before the shares, because only it can be refused.
func (m *Machine) limitChanges(old, next depot.Limits) (changes []func() error) {
	add := func(differs bool, change func() error) {
		if differs {
			changes = append(changes, change)
		}
	}
	group := m.cgroup()
	add(next.Memory != old.Memory, func() error { return m.limitMemory(next.Memory) })
	add(next.Cores != old.Cores, func() error { return group.SetCores(next.Cores) })
	add(next.Shares != old.Shares, func() error { return group.SetShares(next.Shares) })
	add(next.Pids != nil && (old.Pids == nil || *next.Pids != *old.Pids), func() error { return group.SetPids(*next.Pids) })
	add(next.Disk != old.Disk, func() error { return m.disk.Limit(next.Disk) })
	add(next.Bandwidth != old.Bandwidth, func() error {
		err := m.shape(next.Bandwidth)
		if err != nil { // One of the two directions may have changed.
			m.warn("restore the bandwidth limit", m.shape(old.Bandwidth))
		}
		return err
	})
	return changes
}

func (m *Machine) limitMemory(bytes uint64) error {
	s := m.sandbox()
	if err := m.cgroup().SetMemory(bytes); err != nil || s == nil {
		return err
	}
	// The limit is in force, so the request has succeeded whatever happens here.
	if err := m.host.launcher.ShowMemory(s, bytes); !errors.Is(err, sandbox.ErrGone) {
		m.warn("show the memory limit in the container", err)
	}
	return nil
}

func (m *Machine) shape(limit depot.Bandwidth) (err error) {
	var netns *os.File
	if s := m.sandbox(); s != nil {
		if netns, err = s.NetNS(); err == nil {
			defer func() { _ = netns.Close() }()
		} else if !errors.Is(err, sandbox.ErrGone) {
			return err
		}
	}
	return m.link.SetBandwidth(netns, limit.Rate, limit.Burst)
}

func (m *Machine) policy(s depot.Settings) firewall.Policy {
	if m.needsBoot.Load() {
		s.Mappings = nil
	}
	return firewall.Policy{ID: m.allocation.ID, Address: m.link.ContainerIP(), Mappings: s.Mappings, Egress: s.Egress, Groups: s.Groups}
}
