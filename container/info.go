package container

import (
	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// DoInfo reads a handful of counters. It takes no lock, so it answers while
// another request on the container hangs.
func (h hooks) DoInfo(_ *proto.InfoRequest, res *proto.InfoResponse) error {
	info, err := h.c.info(h.peer.Features())
	if err == nil {
		protobuf.Merge(res, info)
	}
	return err
}

// info returns the container's Info as a client with the given features knows it.
func (c *instance) info(features compat.Features) (*proto.InfoResponse, error) {
	info, err := c.gatherInfo()
	// This is read second, because a teardown that spoils the counters comes after it is set.
	if final := c.finalInfo.Load(); final != nil {
		info, err = protobuf.CloneOf(final), nil
	}
	if err != nil {
		return nil, err
	}
	if features.Has(feature.PortMappings) {
		info.Mappings = mappingsToWire(c.snapshot().Mappings)
	}
	if features.Has(feature.SharedPorts) {
		info.SharedPort = c.describeSharedPort()
	}
	if features.Has(feature.NetOutRules) {
		info.NetOut = rulesToWire(c.snapshot().Egress)
	}
	if s := c.snapshot(); features.Has(feature.Groups) && len(s.MemberNames) > 0 {
		info.Groups, info.Aliases = s.Groups, s.MemberNames[1:]
	}
	if features.Has(feature.Volumes) {
		info.Volumes = volumeMountsToWire(c.snapshot().Volumes)
	}
	if features.Has(feature.ContainerIDs) {
		info.ContainerId = new(c.exported.ID)
	}
	if features.Has(feature.Keep) && c.exported.Keep {
		info.Keep = new(true)
	}
	if jobs := c.machine.Jobs(); jobs != nil && features.Has(feature.Supervision) {
		info.BlockedJobIds = jobs.Blocked()
	}
	if !features.Has(feature.Launch) {
		info.Main = nil
	}
	if features.Has(feature.Labels) {
		info.Labels = labelsToWire(c.snapshot().Labels)
	}
	return info, nil
}

func (c *instance) gatherInfo() (*proto.InfoResponse, error) {
	s := c.snapshot()
	stats, err := c.machine.Stats()
	if err != nil {
		return nil, err
	}
	hostIP, containerIP := c.machine.Addresses()
	info := &proto.InfoResponse{
		State: new(state(s.State).String()), Events: s.Events, ContainerPath: new(c.machine.Dir()),
		HostIp: new(hostIP.String()), ContainerIp: new(containerIP.String()),
		Main:       c.describeMain(s),
		MemoryStat: stats.Memory, CpuStat: stats.CPU, DiskStat: stats.Disk, BandwidthStat: bandwidthStat(s.Limits.Bandwidth),
	}
	for _, id := range stats.Jobs {
		info.JobIds = append(info.JobIds, uint64(id))
	}
	return info, nil
}

// Describe returns the container's Info with all that the features add to it.
func (c Container) Describe(features compat.Features) (*proto.InfoResponse, error) {
	info, err := c.c.info(features)
	if err != nil {
		return nil, err
	}
	pids, err := c.c.machine.Pids()
	if err != nil {
		return nil, err
	}
	s := c.c.snapshot()
	info.Details = &proto.InfoResponse_Details{
		CreatedAt: &s.CreatedAt, Rootfs: new(string(s.RootfsName)), GraceTime: s.GraceTime,
		Limits: limitsToWire(s.Limits), Pids: &pids, Expiry: expiryToWire(s.Expiry),
	}
	if s.Allocation.Image != "" && features.Has(feature.StartMain) {
		image := c.c.machine.Image()
		info.Details.Image = &proto.InfoResponse_ImageDetails{Digest: &image.Digest, User: &image.User, ExposedPorts: image.ExposedPorts}
	}
	return info, nil
}
