package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	// MinMemory leaves room for init and a shell.
	MinMemory = 4 << 20
	// UnlimitedMemory is what v1 reports for no limit, and so what clients expect.
	UnlimitedMemory = 9223372036854771712

	reclaimTimeout = 10 * time.Second
)

// RoundMemory returns the limit that SetMemory would put in force, or its
// reason for refusing any group that limit.
func RoundMemory(bytes uint64) (uint64, error) {
	if bytes < MinMemory {
		return 0, fault.Advise(fault.Invalid.Errorf("memory limit of %d bytes is too low", bytes),
			fmt.Sprintf("ask for at least %d bytes", MinMemory))
	}
	page := uint64(os.Getpagesize())
	if bytes > UnlimitedMemory-page {
		return UnlimitedMemory, nil
	}
	return (bytes + page - 1) / page * page, nil
}

// SetMemory limits memory and swap together to bytes, rounded up to a page. A
// limit below what the processes hold and cannot give back is refused, and the
// old one stands.
func (g Group) SetMemory(bytes uint64) error {
	limit, err := RoundMemory(bytes)
	if err != nil {
		return err
	}
	set := g.setMemoryV1
	if g.v2() {
		set = g.setMemoryV2
	}
	if err = set(limit); errors.Is(err, unix.EBUSY) {
		return fault.Advise(fault.WrongState.Of(fault.Container).Errorf("memory limit of %d bytes is below what the container uses", limit),
			"end some of its processes, or ask for more")
	}
	return err
}

// Memory returns the memory limit.
func (g Group) Memory() (uint64, error) {
	name := "memory.limit_in_bytes"
	if g.v2() {
		name = "memory.max"
	}
	limit, err := readNumber(g.file(memory, name))
	if limit > UnlimitedMemory-uint64(os.Getpagesize()) {
		limit = UnlimitedMemory
	}
	return limit, err
}

func (g Group) setMemoryV1(limit uint64) error {
	ram, both := g.file(memory, "memory.limit_in_bytes"), g.file(memory, "memory.memsw.limit_in_bytes")
	oldBoth, err := readNumber(both)
	if gone(err) {
		// Swap is not accounted on this host, so keep the group out of it.
		if err := write(g.file(memory, "memory.swappiness"), "0"); err != nil {
			return err
		}
		return write(ram, decimal(limit))
	} else if err != nil {
		return err
	}
	// The kernel keeps the limit on memory within that on memory and swap.
	first, second := ram, both
	if limit > oldBoth {
		first, second = both, ram
	}
	old, err := read(first)
	if err != nil {
		return err
	}
	if err := write(first, decimal(limit)); err != nil {
		return err
	}
	if err := write(second, decimal(limit)); err != nil {
		return errors.Join(err, write(first, old))
	}
	return nil
}

func (g Group) setMemoryV2(limit uint64) error {
	// v2 limits swap separately, so the only way to bound the sum is no swap.
	ram, swap := decimal(limit), "0"
	if limit == UnlimitedMemory {
		ram, swap = "max", "max"
	}
	old, err := g.Memory()
	if err == nil && limit < old {
		err = g.reclaimTo(limit)
	}
	if err != nil {
		return err
	}
	if err := write(g.file(unified, "memory.swap.max"), swap); err != nil && !gone(err) {
		return err
	}
	return write(g.file(unified, "memory.max"), ram)
}

// reclaimTo does on v2 what v1 does before it lowers a limit: it reclaims memory
// until the group fits, or fails with EBUSY. v2 itself would kill instead.
func (g Group) reclaimTo(limit uint64) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), reclaimTimeout, unix.EBUSY)
	defer cancel()
	return poll(ctx, func() (bool, error) {
		// Unlike any sum of statistics, this has all of the kernel's own memory.
		used, err := readNumber(g.file(unified, "memory.current"))
		if err != nil {
			return false, err
		}
		stat, err := g.memoryStatV2()
		if used += stat["swap"]; err != nil || used <= limit {
			return true, err
		}
		if used-limit > stat["active_file"]+stat["inactive_file"]+stat["slab_reclaimable"] {
			return false, unix.EBUSY
		}
		// EAGAIN means that less was reclaimed, as while dirty pages are written back.
		if err := write(g.file(unified, "memory.reclaim"), decimal(used-limit)); !errors.Is(err, unix.EAGAIN) {
			return false, err
		}
		return false, nil
	})
}

// OOMKills counts the group's processes that the kernel has killed for lack of
// memory. The count rises before the victim gets its signal, so whoever sees
// the exit also sees the count.
func (g Group) OOMKills() (uint64, error) {
	table, err := readTable(g.oomFile())
	return table["oom_kill"], err
}

func (g Group) oomFile() string {
	if g.v2() {
		return g.file(unified, "memory.events")
	}
	return g.file(memory, "memory.oom_control")
}
