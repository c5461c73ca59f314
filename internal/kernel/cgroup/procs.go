package cgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	procsFile = "cgroup.procs"
	// pidfdBatch bounds the descriptors that one Signal holds at a time.
	pidfdBatch = 128
	// killFreezeWait bounds Kill's wait for a freeze, which one process in
	// uninterruptible sleep can hold up for good.
	killFreezeWait = time.Second
)

// Procs returns the group's processes in ascending order. A group that does
// not exist has none.
func (g Group) Procs() ([]int, error) { return readProcs(g.file(pids, procsFile)) }

// Holds reports whether process pid is in the group.
func (g Group) Holds(pid int) bool {
	procs, _ := g.Procs()
	return slices.Contains(procs, pid)
}

// Signal sends sig to every process but the one named by except, and returns how many got it.
func (g Group) Signal(sig syscall.Signal, except int) (signalled int, err error) {
	return signalAll(g.file(pids, procsFile), sig, except)
}

// Kill kills every process but except, which may be 0, and returns when they
// are gone. It leaves the group thawed.
func (g Group) Kill(ctx context.Context, except int) error {
	var killed []int // sent SIGKILL already, and so unable to fork
	err := poll(ctx, func() (bool, error) {
		procs, err := g.Procs()
		if err != nil {
			return false, err
		}
		procs = slices.DeleteFunc(procs, func(pid int) bool { return pid == except })
		if len(procs) == 0 {
			return true, g.thawIfPresent()
		}
		forking := killed != nil && slices.ContainsFunc(procs, func(pid int) bool { return !listed(killed, pid) })
		killed = procs
		return false, g.killOnce(ctx, except, forking)
	})
	if err != nil {
		return fmt.Errorf("kill the processes of cgroup %s: %w", g.Path, err)
	}
	return nil
}

// killOnce sends one round of SIGKILL. Processes that fork faster than they
// can be listed are frozen for it.
func (g Group) killOnce(ctx context.Context, except int, forking bool) error {
	if g.v2() && except == 0 && write(g.file(unified, "cgroup.kill"), "1") == nil {
		return g.thawIfPresent()
	}
	if forking {
		ctx, cancel := context.WithTimeout(ctx, killFreezeWait)
		_ = g.awaitFrozen(ctx) // even half a freeze slows them; the next round finds the rest
		cancel()
	}
	_, err := g.Signal(unix.SIGKILL, except)
	// On v1 a frozen process dies only once thawed. Thawing after the signal
	// keeps a paused container from running again.
	return errors.Join(err, g.thawIfPresent())
}

func readProcs(file string) ([]int, error) {
	text, err := read(file)
	if gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var procs []int
	for field := range strings.FieldsSeq(text) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		if pid > 0 { // a process outside our PID namespace reads as 0
			procs = append(procs, pid)
		}
	}
	slices.Sort(procs)
	return slices.Compact(procs), nil
}

func listed(sorted []int, pid int) bool {
	_, found := slices.BinarySearch(sorted, pid)
	return found
}

func signalAll(file string, sig syscall.Signal, except int) (signalled int, err error) {
	procs, err := readProcs(file)
	if err != nil {
		return 0, err
	}
	procs = slices.DeleteFunc(procs, func(pid int) bool { return pid == except })
	for batch := pidfdBatch; len(procs) > 0; {
		some := procs[:min(len(procs), batch)]
		sent, err := signalSome(file, sig, some)
		signalled += sent
		switch {
		case err == nil:
			procs = procs[len(some):]
		case errors.Is(err, unix.EMFILE) && len(some) > 1:
			batch = len(some) / 2 // Destroy has to work when descriptors are scarce
		default:
			return signalled, err
		}
	}
	return signalled, nil
}

// signalSome pins each of procs by a pidfd and then reads the list again: if a
// pid is still listed, its pidfd is either that member or a process that has
// ended, never another process that got the number.
func signalSome(file string, sig syscall.Signal, procs []int) (sent int, err error) {
	pinned := make(map[int]int)
	defer func() {
		for _, fd := range pinned {
			_ = unix.Close(fd)
		}
	}()
	for _, pid := range procs {
		// An ended process gives ESRCH; a pid that now names a thread gives
		// EINVAL or ENOENT, by kernel version.
		switch fd, err := unix.PidfdOpen(pid, 0); {
		case err == nil:
			pinned[pid] = fd
		case !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT):
			return 0, fmt.Errorf("open process %d: %w", pid, err)
		}
	}
	members, err := readProcs(file)
	if err != nil {
		return 0, err
	}
	for _, pid := range procs {
		fd, ok := pinned[pid]
		if !ok || !listed(members, pid) {
			continue
		}
		if err := unix.PidfdSendSignal(fd, sig, nil, 0); err == nil {
			sent++
		} else if !errors.Is(err, unix.ESRCH) {
			return sent, fmt.Errorf("signal process %d: %w", pid, err)
		}
	}
	return sent, nil
}
