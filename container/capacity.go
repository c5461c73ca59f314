package container

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/proto"
)

// Capacity says what the host has, and how much of it the given containers were promised.
func (h *Host) Capacity(containers []Container) *proto.CapacityResponse {
	var memory, disk uint64
	for _, c := range containers {
		limits := c.snapshot().Limits
		if limits.Memory < cgroup.UnlimitedMemory {
			memory += limits.Memory
		}
		disk += limits.Disk.BytesHard
	}
	res := &proto.CapacityResponse{
		MemoryReservedBytes: &memory, DiskReservedBytes: &disk, Cpus: new(uint32(runtime.NumCPU())),
		Containers:    new(uint32(len(containers))),
		MaxContainers: new(uint32(min(h.pools.subnets.Size(), h.pools.uids.Size()))),
		Ports:         new(uint32(h.ports.Size())), PortsFree: new(uint32(h.ports.Free())),
	}
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		res.MemoryBytes = new(system.Totalram * uint64(system.Unit))
	}
	var fs unix.Statfs_t
	if unix.Statfs(h.depot.Path, &fs) == nil {
		res.DiskBytes, res.DiskFreeBytes = new(fs.Blocks*uint64(fs.Bsize)), new(fs.Bavail*uint64(fs.Bsize))
	}
	return res
}

// VisitPools calls visit with each pool's name, use and size. Warm containers
// count as use of the others.
func (h *Host) VisitPools(visit func(name string, used, size int)) {
	visit("network", h.pools.subnets.Size()-h.pools.subnets.Free(), h.pools.subnets.Size())
	visit("uid", h.pools.uids.Size()-h.pools.uids.Free(), h.pools.uids.Size())
	visit("port", h.ports.Size()-h.ports.Free(), h.ports.Size())
	visit("warm", h.warm.count(), h.config.Server.WarmContainers)
}
