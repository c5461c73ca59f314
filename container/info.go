package container

import (
	"cmp"
	"fmt"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/proto"
)

// DoInfo reads a handful of counters. It takes no lock, so it answers while
// another request on the container hangs.
func (h hooks) DoInfo(_ *proto.InfoRequest, res *proto.InfoResponse) error {
	info, err := h.info(h.peer.Features())
	if err == nil {
		protobuf.Merge(res, info)
	}
	return err
}

// info returns the container's Info as a client with the given features knows it.
func (c *instance) info(features compat.Features) (*proto.InfoResponse, error) {
	info, err := c.gatherInfo()
	// Read second: a teardown that spoils the counters comes after final is set.
	if final := c.final.Load(); final != nil {
		info, err = protobuf.CloneOf(final), nil
	}
	if err != nil {
		return nil, err
	}
	if features.Has(feature.PortMappings) {
		info.Mappings = mappingsToWire(c.snapshot().Mappings)
	}
	if features.Has(feature.Labels) {
		info.Labels = labelsToWire(c.snapshot().Labels)
	}
	return info, nil
}

func (c *instance) gatherInfo() (*proto.InfoResponse, error) {
	s := c.snapshot()
	info := &proto.InfoResponse{
		State: new(string(s.State)), Events: s.Events, ContainerPath: &c.dir,
		HostIp: new(c.link.HostIP().String()), ContainerIp: new(c.link.ContainerIP().String()),
		BandwidthStat: bandwidthStat(s.Limits.Bandwidth),
	}
	for _, id := range c.runningJobs() {
		info.JobIds = append(info.JobIds, uint64(id))
	}
	var memoryErr, cpuErr, diskErr error
	info.MemoryStat, memoryErr = c.Cgroup.MemoryStat()
	info.CpuStat, cpuErr = c.Cgroup.CPUStat()
	info.DiskStat, diskErr = c.diskStat()
	if err := cmp.Or(memoryErr, cpuErr, diskErr); err != nil {
		return nil, fmt.Errorf("read the container's statistics: %w", err)
	}
	return info, nil
}

func (c *instance) runningJobs() []uint32 {
	if c.jobs == nil {
		return supervisor.Peek(c.dir)
	}
	return c.jobs.Running()
}

// Describe returns the container's Info with all that the features add to it.
func (c Container) Describe(features compat.Features) (*proto.InfoResponse, error) {
	info, err := c.info(features)
	if err != nil {
		return nil, err
	}
	pids, err := c.Cgroup.Pids()
	if err != nil {
		return nil, err
	}
	s := c.snapshot()
	info.Details = &proto.InfoResponse_Details{
		CreatedAt: &s.CreatedAt, Rootfs: new(string(s.RootfsName)), GraceTime: s.GraceTime,
		Limits: limitsToWire(s.Limits), Pids: &pids,
	}
	return info, nil
}
