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
	r := m.run.Load()
	if r.jobs != nil {
		s.Jobs = r.jobs.Running()
	} else if !m.needsBoot.Load() {
		s.Jobs = supervisor.Peek(m.dir)
	}
	var memoryErr, cpuErr, diskErr error
	s.Memory, memoryErr = r.cgroup.MemoryStat()
	s.CPU, cpuErr = r.cgroup.CPUStat()
	if m.allocation.Disk != disk.None {
		s.Disk = &proto.InfoResponse_DiskStat{BytesUsed: new(uint64), InodesUsed: new(uint64)}
		*s.Disk.BytesUsed, *s.Disk.InodesUsed, diskErr = m.disk.Usage()
	}
	if err := cmp.Or(memoryErr, cpuErr, diskErr); err != nil && !m.lacksCounters(r) {
		return Stats{}, fmt.Errorf("read the container's statistics: %w", err)
	}
	return s, nil
}

// lacksCounters reports whether the run's cgroup and disk may be missing, because
// a boot is due or has replaced it.
func (m *Machine) lacksCounters(r *run) bool { return m.needsBoot.Load() || m.run.Load() != r }

// Pids counts the machine's processes and threads.
func (m *Machine) Pids() (uint64, error) {
	r := m.run.Load()
	pids, err := r.cgroup.Pids()
	if m.lacksCounters(r) {
		return pids, nil
	}
	return pids, err
}

// OOMKills counts the processes that the kernel has killed for the memory limit
// since the container was last started.
func (m *Machine) OOMKills() (uint64, error) { return m.run.Load().oomKills() }

// MemoryLimit returns the limit that is in force.
func (m *Machine) MemoryLimit() (uint64, error) { return m.cgroup().Memory() }

// PidsLimit returns the limit that is in force, which is the default of the
// server that built the machine unless a request has set one.
func (m *Machine) PidsLimit() (uint64, error) { return m.cgroup().PidsLimit() }
