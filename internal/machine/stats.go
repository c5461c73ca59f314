package machine

import (
	"cmp"
	"fmt"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/proto"
)

// Stats is what a machine uses at one moment.
type Stats struct {
	Memory *proto.InfoResponse_MemoryStat
	CPU    *proto.InfoResponse_CpuStat
	// Disk is nil where disk limits are off.
	Disk *proto.InfoResponse_DiskStat
	// Jobs are the ids of the jobs that run.
	Jobs []uint32
}

// Stats reads the kernel's counters. It waits for no change to the machine.
func (m *Machine) Stats() (Stats, error) {
	var s Stats
	if m.jobs == nil {
		s.Jobs = supervisor.Peek(m.dir)
	} else {
		s.Jobs = m.jobs.Running()
	}
	var memoryErr, cpuErr, diskErr error
	s.Memory, memoryErr = m.allocation.Cgroup.MemoryStat()
	s.CPU, cpuErr = m.allocation.Cgroup.CPUStat()
	if m.allocation.Disk != disk.None {
		s.Disk = &proto.InfoResponse_DiskStat{BytesUsed: new(uint64), InodesUsed: new(uint64)}
		*s.Disk.BytesUsed, *s.Disk.InodesUsed, diskErr = m.disk.Usage()
	}
	if err := cmp.Or(memoryErr, cpuErr, diskErr); err != nil {
		return Stats{}, fmt.Errorf("read the container's statistics: %w", err)
	}
	return s, nil
}

// Pids counts the machine's processes and threads.
func (m *Machine) Pids() (uint64, error) { return m.allocation.Cgroup.Pids() }

// OOMKills counts the processes that the kernel has killed for the memory limit.
func (m *Machine) OOMKills() (uint64, error) { return m.allocation.Cgroup.OOMKills() }

// MemoryLimit returns the limit that is in force.
func (m *Machine) MemoryLimit() (uint64, error) { return m.allocation.Cgroup.Memory() }

// PidsLimit returns the limit that is in force, which is the default of the
// server that built the machine unless a request has set one.
func (m *Machine) PidsLimit() (uint64, error) { return m.allocation.Cgroup.PidsLimit() }
