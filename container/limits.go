package container

import (
	"cmp"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundLimitMemory keeps other changes out.
func (h hooks) AroundLimitMemory(_ *proto.LimitMemoryRequest, _ *proto.LimitMemoryResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoLimitMemory sets or reads the memory limit.
func (h hooks) DoLimitMemory(req *proto.LimitMemoryRequest, res *proto.LimitMemoryResponse) error {
	if err := h.c.limit(&proto.Limits{MemoryBytes: req.LimitInBytes}); err != nil {
		return err
	}
	limit, err := h.c.machine.MemoryLimit()
	res.LimitInBytes = &limit
	return err
}

// AroundLimitCpu keeps other changes out.
func (h hooks) AroundLimitCpu(_ *proto.LimitCpuRequest, _ *proto.LimitCpuResponse, next func() error) error { //nolint:revive // the request's name
	return h.c.exclusively(next)
}

// DoLimitCpu sets or reads the container's share of the CPUs, and its cap.
func (h hooks) DoLimitCpu(req *proto.LimitCpuRequest, res *proto.LimitCpuResponse) error { //nolint:revive // the request's name
	if err := h.c.limit(&proto.Limits{CpuCores: req.Cores, CpuShares: req.LimitInShares}); err != nil {
		return err
	}
	limits := h.c.snapshot().Limits
	res.LimitInShares = new(cmp.Or(limits.Shares, cgroup.DefaultShares))
	if req.Cores != nil || limits.Cores != 0 && h.peer.Features().Has(feature.CPUCap) {
		res.Cores = &limits.Cores
	}
	return nil
}

// AroundLimitPids keeps other changes out.
func (h hooks) AroundLimitPids(_ *proto.LimitPidsRequest, _ *proto.LimitPidsResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoLimitPids sets or reads the limit on processes and threads.
func (h hooks) DoLimitPids(req *proto.LimitPidsRequest, res *proto.LimitPidsResponse) error {
	if err := h.c.limit(&proto.Limits{Pids: req.Max}); err != nil {
		return err
	}
	limit, err := h.c.machine.PidsLimit()
	res.Max = &limit
	return err
}

// limit changes the limits that wanted names. With none, it writes nothing.
func (c *instance) limit(wanted *proto.Limits) error {
	old := c.snapshot().Limits
	next, err := withLimits(old, wanted)
	if err != nil || next == old {
		return err
	}
	return c.change(func(s *depot.Settings) { s.Limits = next })
}

// withLimits returns l with the limits that wanted names, rounded as the kernel will.
func withLimits(l depot.Limits, wanted *proto.Limits) (_ depot.Limits, err error) {
	if wanted == nil {
		return l, nil
	}
	if wanted.MemoryBytes != nil {
		if l.Memory, err = cgroup.RoundMemory(wanted.GetMemoryBytes()); err != nil {
			return l, err
		}
	}
	if wanted.CpuCores != nil {
		if err := cgroup.CheckCores(wanted.GetCpuCores()); err != nil {
			return l, err
		}
		l.Cores = wanted.GetCpuCores()
	}
	if wanted.CpuShares != nil {
		l.Shares = cgroup.ClampShares(wanted.GetCpuShares())
	}
	l.Pids = cmp.Or(wanted.Pids, l.Pids)
	if wanted.DiskBytes != nil {
		l.Disk.BytesHard = wholeBlocks(wanted.GetDiskBytes())
	}
	l.Disk.InodesHard = *cmp.Or(wanted.DiskInodes, &l.Disk.InodesHard)
	if wanted.BandwidthRate != nil || wanted.BandwidthBurst != nil {
		l.Bandwidth, err = parseBandwidth(wanted.GetBandwidthRate(), cmp.Or(wanted.GetBandwidthBurst(), wanted.GetBandwidthRate()))
	}
	return l, err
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

func nonZero[T uint64 | float64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}
