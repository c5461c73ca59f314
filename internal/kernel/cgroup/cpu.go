package cgroup

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// The range and default of v1's cpu.shares.
const (
	MinShares     = 2
	DefaultShares = 1024
	MaxShares     = 262144
)

const (
	defaultWeight, maxWeight = 100, 10000

	capPeriod = 100_000 // microseconds
	minCores  = 0.01    // the kernel's shortest quota is a millisecond
	maxCores  = 65536
)

// ClampShares returns the shares that SetShares would put in force.
func ClampShares(shares uint64) uint64 { return min(max(shares, MinShares), MaxShares) }

// SetShares sets the group's claim on contended CPUs, relative to its siblings.
func (g Group) SetShares(shares uint64) error {
	shares = ClampShares(shares)
	if g.v2() {
		return write(g.file(unified, "cpu.weight"), decimal(weight(shares)))
	}
	return write(g.file(cpu, "cpu.shares"), decimal(shares))
}

// weight converts shares to v2's scale in proportion, so that two groups split
// a CPU as they do on v1. libcontainer's conversion is not proportional.
func weight(shares uint64) uint64 {
	return min(max((shares*defaultWeight+DefaultShares/2)/DefaultShares, 1), maxWeight)
}

// CheckCores returns SetCores's reason for refusing any group that cap.
func CheckCores(cores float64) error {
	if cores == 0 || cores >= minCores && cores <= maxCores {
		return nil
	}
	return fault.Advise(fault.Invalid.Errorf("CPU cap of %v cores is out of range", cores),
		fmt.Sprintf("ask for %v to %v cores, or 0 for no cap", minCores, maxCores))
}

// SetCores caps the group's CPU time at that many cores' worth; 0 lifts the cap.
func (g Group) SetCores(cores float64) error {
	if err := CheckCores(cores); err != nil {
		return err
	}
	quota := decimal(uint64(math.Round(cores * capPeriod)))
	if g.v2() {
		if cores == 0 {
			quota = "max"
		}
		return update(g.file(unified, "cpu.max"), quota+" "+decimal(capPeriod))
	}
	if cores == 0 {
		quota = "-1"
	}
	if err := update(g.file(cpu, "cpu.cfs_period_us"), decimal(capPeriod)); err != nil {
		return err
	}
	err := update(g.file(cpu, "cpu.cfs_quota_us"), quota)
	if errors.Is(err, unix.EINVAL) {
		return fault.Advise(fault.Invalid.Errorf("CPU cap of %v cores is above that of a parent cgroup", cores),
			"ask for fewer cores")
	}
	return err
}
