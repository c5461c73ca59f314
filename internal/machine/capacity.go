package machine

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/proto"
)

// Quotas returns the ledger of the restricted socket's clients, or nil if there is none.
func (h *Host) Quotas() *quota.Ledger { return h.resources.quotas }

// Capacity says what the host has. The caller adds what containers were promised.
func (h *Host) Capacity() *proto.CapacityResponse {
	r := h.resources
	res := &proto.CapacityResponse{
		Cpus:          new(uint32(runtime.NumCPU())),
		MaxContainers: new(uint32(min(r.pools.subnets.Size(), r.pools.uids.Size()))),
		Ports:         new(uint32(r.ports.Size())), PortsFree: new(uint32(r.ports.Free())),
	}
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		res.MemoryBytes = new(system.Totalram * uint64(system.Unit))
	}
	if size, room, err := r.disks.Room(); err == nil {
		res.DiskBytes, res.DiskFreeBytes = &size, &room
	}
	return res
}

// VisitPools calls visit with each pool's name, use and size. What warm machines
// hold counts as used.
func (h *Host) VisitPools(visit func(name string, used, size int)) {
	r := h.resources
	visit("network", r.pools.subnets.Size()-r.pools.subnets.Free(), r.pools.subnets.Size())
	visit("uid", r.pools.uids.Size()-r.pools.uids.Free(), r.pools.uids.Size())
	visit("port", r.ports.Size()-r.ports.Free(), r.ports.Size())
	visit("warm", h.warm.count(), h.warm.size)
}
