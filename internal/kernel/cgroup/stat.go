package cgroup

import (
	"cmp"
	"time"

	"github.com/warden/warden/proto"
)

// clockTick is the unit of CPU times: USER_HZ is 100 on every Linux port of Go.
const clockTick = 10 * time.Millisecond

// MemoryStat returns memory use under v1's names, with every field set.
func (g Group) MemoryStat() (*proto.InfoResponse_MemoryStat, error) {
	stat, err := g.memoryStat()
	if err != nil {
		return nil, err
	}
	// A container's cgroup has no children, so totals equal its own figures.
	get := func(name string) *uint64 { return new(stat[name]) }
	limit := cmp.Or(stat["hierarchical_memory_limit"], UnlimitedMemory)
	return &proto.InfoResponse_MemoryStat{
		Cache: get("cache"), TotalCache: get("cache"),
		Rss: get("rss"), TotalRss: get("rss"),
		MappedFile: get("mapped_file"), TotalMappedFile: get("mapped_file"),
		Pgpgin: get("pgpgin"), TotalPgpgin: get("pgpgin"),
		Pgpgout: get("pgpgout"), TotalPgpgout: get("pgpgout"),
		Swap: get("swap"), TotalSwap: get("swap"),
		Pgfault: get("pgfault"), TotalPgfault: get("pgfault"),
		Pgmajfault: get("pgmajfault"), TotalPgmajfault: get("pgmajfault"),
		InactiveAnon: get("inactive_anon"), TotalInactiveAnon: get("inactive_anon"),
		ActiveAnon: get("active_anon"), TotalActiveAnon: get("active_anon"),
		InactiveFile: get("inactive_file"), TotalInactiveFile: get("inactive_file"),
		ActiveFile: get("active_file"), TotalActiveFile: get("active_file"),
		Unevictable: get("unevictable"), TotalUnevictable: get("unevictable"),

		HierarchicalMemoryLimit: new(limit),
		HierarchicalMemswLimit:  new(cmp.Or(stat["hierarchical_memsw_limit"], limit)),
	}, nil
}

func (g Group) memoryStat() (map[string]uint64, error) {
	if !g.v2() {
		return readTable(g.file(memory, "memory.stat"))
	}
	stat, err := g.memoryStatV2()
	if err != nil {
		return nil, err
	}
	stat["hierarchical_memory_limit"], err = g.Memory()
	return stat, err
}

// memoryStatV2 returns v2's memory.stat with v1's names added.
func (g Group) memoryStatV2() (map[string]uint64, error) {
	stat, err := readTable(g.file(unified, "memory.stat"))
	if err != nil {
		return nil, err
	}
	stat["cache"], stat["rss"], stat["mapped_file"] = stat["file"], stat["anon"], stat["file_mapped"]
	// The file is missing where the kernel has no swap.
	if stat["swap"], err = readNumber(g.file(unified, "memory.swap.current")); err != nil && !gone(err) {
		return nil, err
	}
	return stat, nil
}

// CPUStat returns the CPU time used: the total in nanoseconds, its user and
// system parts in clock ticks.
func (g Group) CPUStat() (*proto.InfoResponse_CpuStat, error) {
	if g.v2() {
		stat, err := readTable(g.file(unified, "cpu.stat"))
		if err != nil {
			return nil, err
		}
		const tick = uint64(clockTick / time.Microsecond)
		return &proto.InfoResponse_CpuStat{
			Usage:  new(stat["usage_usec"] * uint64(time.Microsecond)),
			User:   new(stat["user_usec"] / tick),
			System: new(stat["system_usec"] / tick),
		}, nil
	}
	usage, err := readNumber(g.file(cpuacct, "cpuacct.usage"))
	if err != nil {
		return nil, err
	}
	ticks, err := readTable(g.file(cpuacct, "cpuacct.stat"))
	if err != nil {
		return nil, err
	}
	return &proto.InfoResponse_CpuStat{Usage: &usage, User: new(ticks["user"]), System: new(ticks["system"])}, nil
}
