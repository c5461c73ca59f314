package cgroup

import (
	"errors"
	"math"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

const (
	mib = 1 << 20
	// hog holds 256 MiB at once, and holder keeps 32 MiB blocked on a pipe.
	hog    = "exec dd if=/dev/zero of=/dev/null bs=256M count=1 status=none"
	holder = "dd if=/dev/zero bs=32M count=1 | sleep 1000"
)

func wantMemory(t *testing.T, g Group, want uint64) {
	t.Helper()
	if got, err := g.Memory(); got != want || err != nil {
		t.Errorf("limit is %d, %v; want %d", got, err, want)
	}
}

func TestMemoryLimitMovesBothWays(t *testing.T) {
	g := newGroup(t)
	wantMemory(t, g, UnlimitedMemory)
	for _, step := range [][2]uint64{
		{64 * mib, 64 * mib},
		{10*mib + 1, 10*mib + uint64(os.Getpagesize())},
		{math.MaxUint64, UnlimitedMemory},
		{MinMemory, MinMemory},
		{UnlimitedMemory, UnlimitedMemory},
		{1 << 40, 1 << 40},
	} {
		must(t, g.SetMemory(step[0]))
		wantMemory(t, g, step[1])
	}
	if g.SetMemory(MinMemory-1) == nil || g.SetMemory(0) == nil {
		t.Error("accepted a limit below the minimum")
	}
	wantMemory(t, g, 1<<40)

	swapFile, want := "memory.memsw.limit_in_bytes", uint64(1<<40)
	if g.v2() {
		swapFile, want = "memory.swap.max", 0
	}
	if got, err := readNumber(g.file(memory, swapFile)); !gone(err) && got != want {
		t.Errorf("%s is %d, %v; want %d", swapFile, got, err, want)
	}
}

func TestMemoryLimitBelowUseIsRefused(t *testing.T) {
	g := newGroup(t)
	must(t, g.SetMemory(128*mib))
	start(t, g, holder)
	await(t, "the statistics show it", func() bool {
		stat, err := g.MemoryStat()
		must(t, err)
		return stat.GetTotalRss() >= 30*mib && stat.GetPgfault() > 0 && stat.GetHierarchicalMemoryLimit() == 128*mib
	})
	if err := g.SetMemory(16 * mib); err == nil || !strings.Contains(err.Error(), "below what the container uses") {
		t.Errorf("got %v, want a refusal", err)
	}
	wantMemory(t, g, 128*mib)
	if kills, err := g.OOMKills(); kills != 0 || err != nil {
		t.Errorf("%d kills, %v", kills, err)
	}
}

// The buffers of pipes are kernel memory, which is in none of the figures for
// processes or files.
func TestMemoryLimitBelowKernelMemoryIsRefused(t *testing.T) {
	g, dir := newGroup(t), t.TempDir()
	start(t, g, "cd "+dir+`; mkfifo {1..200}
		for pipe in *; do exec {fd}<>$pipe; printf %65536s >&$fd; done; : >full; exec sleep 1000`)
	await(t, "12 MiB of pipes are full", func() bool { return unix.Access(dir+"/full", unix.F_OK) == nil })
	if err := g.SetMemory(8 * mib); !errors.Is(err, fault.WrongState) {
		t.Errorf("got %v, want a refusal", err)
	}
	wantMemory(t, g, UnlimitedMemory)
	if kills, err := g.OOMKills(); kills != 0 || err != nil {
		t.Errorf("%d kills, %v", kills, err)
	}
}

func TestMemoryLimitBelowPageCacheIsTaken(t *testing.T) {
	g, dir := newGroup(t), t.TempDir()
	start(t, g, "cd "+dir+"; head -c 24M /dev/zero >dirty; : >written; exec sleep 1000")
	await(t, "the file is written", func() bool { return unix.Access(dir+"/written", unix.F_OK) == nil })
	must(t, g.SetMemory(8*mib))
	if kills, err := g.OOMKills(); kills != 0 || err != nil {
		t.Errorf("%d kills, %v", kills, err)
	}
}

func TestEveryMemoryStatisticIsSet(t *testing.T) {
	stat, err := newGroup(t).MemoryStat()
	must(t, err)
	message := stat.ProtoReflect()
	for i := range message.Descriptor().Fields().Len() {
		if field := message.Descriptor().Fields().Get(i); !message.Has(field) {
			t.Errorf("%s is absent", field.Name())
		}
	}
}

func TestWatcherReportsKills(t *testing.T) {
	w, err := NewWatcher()
	must(t, err)
	defer w.Close()
	p := newParent(t)
	g, quiet := newGroupIn(t, p), newGroupIn(t, p)
	must(t, g.SetMemory(16*mib))
	exhaust := func(want uint64) {
		t.Helper()
		if start(t, g, hog).Wait() == nil {
			t.Fatal("the hog was not killed")
		}
		if kills, err := g.OOMKills(); kills < want || err != nil {
			t.Fatalf("at the exit: %d kills, %v; want %d", kills, err, want)
		}
	}
	reports := make(chan string, 16)
	wantReport := func() {
		t.Helper()
		select {
		case got := <-reports:
			if got != g.Path {
				t.Fatalf("a kill was reported for %s", got)
			}
		case <-patient(t).Done():
			t.Fatal("no kill was reported")
		}
	}

	exhaust(1)
	for _, watched := range []Group{quiet, g} {
		stop, err := w.Watch(watched, func() { reports <- watched.Path })
		must(t, err)
		defer stop()
	}
	wantReport()
	must(t, quiet.Remove(patient(t))) // on v1 this fires the same descriptor
	for kills := uint64(2); kills < 5; kills++ {
		exhaust(kills)
		wantReport()
	}

	w.Close()
	if _, err := w.Watch(g, func() {}); err == nil {
		t.Error("a closed watcher took a group")
	}
}

func BenchmarkStatistics(b *testing.B) {
	g := newGroup(b)
	for b.Loop() {
		_, err := g.MemoryStat()
		must(b, err)
		cpuUsed(b, g)
	}
}
