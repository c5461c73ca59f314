package container

import (
	"cmp"
	"errors"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/proto"
)

// AroundLimitMemory keeps other changes out.
func (h hooks) AroundLimitMemory(_ *proto.LimitMemoryRequest, _ *proto.LimitMemoryResponse, next func() error) error {
	return h.exclusively(next)
}

// DoLimitMemory sets or reads the memory limit.
func (h hooks) DoLimitMemory(req *proto.LimitMemoryRequest, res *proto.LimitMemoryResponse) error {
	if err := ifSet(req.LimitInBytes, h.limitMemory); err != nil {
		return err
	}
	limit, err := h.Cgroup.Memory()
	res.LimitInBytes = &limit
	return err
}

// AroundLimitCpu keeps other changes out.
func (h hooks) AroundLimitCpu(_ *proto.LimitCpuRequest, _ *proto.LimitCpuResponse, next func() error) error { //nolint:revive // the request's name
	return h.exclusively(next)
}

// DoLimitCpu sets or reads the container's share of the CPUs, and its cap.
func (h hooks) DoLimitCpu(req *proto.LimitCpuRequest, res *proto.LimitCpuResponse) error { //nolint:revive // the request's name
	// The cap goes first because only it can be refused.
	if err := ifSet(req.Cores, h.limitCores); err != nil {
		return err
	}
	if err := ifSet(req.LimitInShares, h.limitShares); err != nil {
		return err
	}
	limits := h.snapshot().Limits
	res.LimitInShares = new(cmp.Or(limits.Shares, cgroup.DefaultShares))
	if req.Cores != nil || limits.Cores != 0 && h.peer.Features().Has(feature.CPUCap) {
		res.Cores = &limits.Cores
	}
	return nil
}

// AroundLimitPids keeps other changes out.
func (h hooks) AroundLimitPids(_ *proto.LimitPidsRequest, _ *proto.LimitPidsResponse, next func() error) error {
	return h.exclusively(next)
}

// DoLimitPids sets or reads the limit on processes and threads.
func (h hooks) DoLimitPids(req *proto.LimitPidsRequest, res *proto.LimitPidsResponse) error {
	if err := ifSet(req.Max, h.limitPids); err != nil {
		return err
	}
	// From the kernel, since the default may have changed after Create.
	limit, err := h.Cgroup.PidsLimit()
	res.Max = &limit
	return err
}

func (c *instance) limitMemory(asked uint64) error {
	bytes, err := cgroup.RoundMemory(asked)
	if err != nil {
		return err
	}
	return c.change(func(s *depot.Settings) { s.Limits.Memory = bytes }, func() error { return c.Cgroup.SetMemory(bytes) })
}

func (c *instance) limitShares(shares uint64) error {
	shares = cgroup.ClampShares(shares)
	return c.change(func(s *depot.Settings) { s.Limits.Shares = shares }, func() error { return c.Cgroup.SetShares(shares) })
}

func (c *instance) limitCores(cores float64) error {
	if err := cgroup.CheckCores(cores); err != nil {
		return err
	}
	return c.change(func(s *depot.Settings) { s.Limits.Cores = cores }, func() error { return c.Cgroup.SetCores(cores) })
}

func (c *instance) limitPids(limit uint64) error {
	return c.change(func(s *depot.Settings) { s.Limits.Pids = &limit }, func() error { return c.Cgroup.SetPids(limit) })
}

// limitAll sets the limits of a Create.
func (c *instance) limitAll(l *proto.Limits) error {
	if l == nil {
		return nil
	}
	err := cmp.Or(ifSet(l.MemoryBytes, c.limitMemory), ifSet(l.CpuShares, c.limitShares), ifSet(l.CpuCores, c.limitCores), ifSet(l.Pids, c.limitPids))
	if err == nil && (l.DiskBytes != nil || l.DiskInodes != nil) {
		err = c.limitDisk(disk.Limits{BytesHard: wholeBlocks(l.GetDiskBytes()), InodesHard: l.GetDiskInodes()})
	}
	if err == nil && (l.BandwidthRate != nil || l.BandwidthBurst != nil) {
		err = c.limitBandwidth(depot.Bandwidth{Rate: l.GetBandwidthRate(), Burst: cmp.Or(l.GetBandwidthBurst(), l.GetBandwidthRate())})
	}
	return err
}

// restoreLimits completes a change that was recorded and perhaps never applied.
func (c *instance) restoreLimits() error {
	l := c.snapshot().Limits
	return errors.Join(
		ifSet(nonZero(l.Memory), c.restoreMemory), ifSet(nonZero(l.Shares), c.Cgroup.SetShares),
		c.Cgroup.SetCores(l.Cores), ifSet(l.Pids, c.Cgroup.SetPids), c.applyDisk(), c.applyBandwidth(),
	)
}

// restoreMemory undoes the record of a limit that the kernel refuses, as the
// request would have done had the server lived.
func (c *instance) restoreMemory(bytes uint64) error {
	refusal := c.Cgroup.SetMemory(bytes)
	if refusal == nil {
		return nil
	}
	if inForce, err := c.Cgroup.Memory(); err == nil {
		c.note(func(s *depot.Snapshot) bool {
			s.Limits.Memory = inForce
			return inForce != bytes
		})
	}
	return refusal
}

func limitsToWire(l depot.Limits) *proto.Limits {
	if l.Memory == cgroup.UnlimitedMemory {
		l.Memory = 0
	}
	return &proto.Limits{
		MemoryBytes: nonZero(l.Memory), CpuShares: nonZero(l.Shares), CpuCores: nonZero(l.Cores), Pids: l.Pids,
		DiskBytes: nonZero(l.Disk.BytesHard), DiskInodes: nonZero(l.Disk.InodesHard),
		BandwidthRate: nonZero(l.Bandwidth.Rate), BandwidthBurst: nonZero(l.Bandwidth.Burst),
	}
}

func ifSet[T uint64 | float64](value *T, set func(T) error) error {
	if value == nil {
		return nil
	}
	return set(*value)
}

func nonZero[T uint64 | float64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}
