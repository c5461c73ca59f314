package container

import (
	"cmp"
	"fmt"
	"math"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// maxOwnersJobs bounds the output that an owner's container keeps outside its disk limit.
const maxOwnersJobs = 128

// Quotas returns the ledger of the restricted socket's clients, or nil if there is none.
func (h *Host) Quotas() *quota.Ledger { return h.quotas }

// admit charges a new container to its owner, if it has one. Such a container gets
// the limits that it lacks, because one without would use up any quota.
func (c *instance) admit(who owner.Owner, handle string, spec *createSpec) error {
	owners := c.host.config.Owners
	// Otherwise a trusted client that lets strangers choose handles could give a container away.
	if owners != nil && handle != "" && owner.Of(handle) != who {
		return fault.Invalid.Of(fault.Container).New(fmt.Sprintf("the handle %.200q belongs to a user of the restricted socket", handle),
			`choose one that does not end in "@uid" and a number`)
	}
	if who == owner.None {
		return nil
	}
	l := &spec.settings.Limits
	defaults, err := withLimits(depot.Limits{}, &proto.Limits{MemoryBytes: &owners.Limits[quota.Memory], DiskBytes: &owners.Limits[quota.Disk]})
	if err != nil {
		return err
	}
	l.Memory, l.Disk.BytesHard = cmp.Or(l.Memory, defaults.Memory), cmp.Or(l.Disk.BytesHard, defaults.Disk.BytesHard)
	l.Pids, l.Cores = cmp.Or(l.Pids, new(owners.Limits[quota.Pids])), cmp.Or(l.Cores, float64(owners.Limits[quota.CPU])/1000)

	wanted := promised(spec.settings)
	wanted[quota.Ports] = uint64(len(spec.ports))
	c.charge = c.host.quotas.Open(who)
	return c.charge.Raise(wanted)
}

// raiseCharge has the container's owner, if it has one, afford new settings.
func (c *instance) raiseCharge(old, next depot.Settings) error {
	// A lower limit deletes no file, so it must not free more of the quota than is unused.
	if limit := next.Limits.Disk.BytesHard; c.charge != nil && limit != 0 && limit != old.Limits.Disk.BytesHard {
		stats, err := c.machine.Stats()
		if err != nil {
			return err
		}
		if used := stats.Disk.GetBytesUsed(); used > limit {
			return fault.WrongState.Of(fault.Container).New(fmt.Sprintf("the container holds %d bytes, which is more than a disk limit of %d", used, limit), "delete files first")
		}
	}
	return c.charge.Raise(promised(next))
}

// promised returns what a container with these settings takes of its owner's quota.
func promised(s depot.Settings) quota.Amounts {
	l := s.Limits
	if l.Memory == cgroup.UnlimitedMemory {
		l.Memory = 0
	}
	return quota.Amounts{
		quota.Containers: 1,
		quota.Memory:     cmp.Or(l.Memory, quota.Unlimited),
		quota.Disk:       cmp.Or(l.Disk.BytesHard, quota.Unlimited),
		quota.CPU:        cmp.Or(uint64(math.Round(l.Cores*1000)), quota.Unlimited),
		quota.Pids:       cmp.Or(*cmp.Or(l.Pids, new(uint64)), quota.Unlimited),
		quota.Ports:      uint64(len(s.Mappings)),
	}
}

// QuotaCapacity is [Host.Capacity] for an owner, whose host is as large as its quota.
func (h *Host) QuotaCapacity(who owner.Owner) *proto.CapacityResponse {
	used, allowed := h.quotas.Usage(who)
	left := func(r quota.Resource) uint64 { return allowed[r] - min(used[r], allowed[r]) }
	return &proto.CapacityResponse{
		MemoryBytes: &allowed[quota.Memory], MemoryReservedBytes: &used[quota.Memory],
		DiskBytes: &allowed[quota.Disk], DiskReservedBytes: &used[quota.Disk], DiskFreeBytes: new(left(quota.Disk)),
		Cpus:       new(uint32(min(uint64(h.machines.Capacity().GetCpus()), (allowed[quota.CPU]-1)/1000+1))),
		Containers: new(uint32(used[quota.Containers])), MaxContainers: new(uint32(allowed[quota.Containers])),
		Ports: new(uint32(allowed[quota.Ports])), PortsFree: new(uint32(left(quota.Ports))),
	}
}
