package container

import (
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/proto"
)

// Capacity says what the host has, and how much of it the given containers were promised.
func (h *Host) Capacity(containers []Container) *proto.CapacityResponse {
	var memory, disk uint64
	for _, c := range containers {
		limits := c.c.snapshot().Limits
		if limits.Memory < cgroup.UnlimitedMemory {
			memory += limits.Memory
		}
		disk += limits.Disk.BytesHard
	}
	res := h.machines.Capacity()
	res.MemoryReservedBytes, res.DiskReservedBytes, res.Containers = &memory, &disk, new(uint32(len(containers)))
	return res
}

// VisitPools calls visit with each pool's name, use and size. Warm containers
// count as use of the others.
func (h *Host) VisitPools(visit func(name string, used, size int)) { h.machines.VisitPools(visit) }
