package cgroup

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestWeightIsProportional(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shares := rapid.Uint64Range(MinShares, MaxShares).Draw(t, "shares")
		exact := min(max(float64(shares)*defaultWeight/DefaultShares, 1), maxWeight)
		if got := weight(shares); math.Abs(float64(got)-exact) > 0.5 {
			t.Fatalf("weight %d, want about %v", got, exact)
		}
	})
}

func TestSharesSplitOneCPU(t *testing.T) {
	var allowed, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	for i := 0; one.Count() == 0; i++ {
		if allowed.IsSet(i) {
			one.Set(i)
		}
	}
	p := newParent(t)
	light, heavy := newGroupIn(t, p), newGroupIn(t, p)
	for shares, g := range map[uint64]Group{256: light, 1024: heavy} {
		must(t, g.SetShares(shares))
		must(t, unix.SchedSetaffinity(start(t, g, spin).Process.Pid, &one))
	}
	// Starting up is not part of the split.
	await(t, "both spin", func() bool { return min(cpuUsed(t, light), cpuUsed(t, heavy)) > 50*time.Millisecond })
	lightBefore, heavyBefore := cpuUsed(t, light), cpuUsed(t, heavy)
	await(t, "they have run for a while", func() bool { return cpuUsed(t, light)-lightBefore > 200*time.Millisecond })
	ratio := float64(cpuUsed(t, heavy)-heavyBefore) / float64(cpuUsed(t, light)-lightBefore)
	if ratio < 3.3 || ratio > 4.8 {
		t.Errorf("the split is 1:%.2f, want 1:4", ratio)
	}

	stat, err := heavy.CPUStat()
	must(t, err)
	if ticks := time.Duration(stat.GetUser()+stat.GetSystem()) * clockTick; ticks < cpuUsed(t, heavy)/2 || ticks > 2*cpuUsed(t, heavy) {
		t.Errorf("ticks and nanoseconds disagree: %v", stat)
	}
}

func TestCoresCap(t *testing.T) {
	g := newGroup(t)
	for _, cores := range []float64{-1, 0.001, 1e9, math.NaN(), math.Inf(1)} {
		if g.SetCores(cores) == nil {
			t.Errorf("accepted %v cores", cores)
		}
	}
	must(t, g.SetCores(0.1))
	start(t, g, spin)
	began, before := time.Now(), cpuUsed(t, g)
	await(t, "it has run for a while", func() bool { return cpuUsed(t, g)-before > 150*time.Millisecond })
	// Load can only lower the share, so this holds on a busy machine too.
	if share := float64(cpuUsed(t, g)-before) / float64(time.Since(began)); share > 0.15 {
		t.Errorf("used %.2f cores under a cap of 0.1", share)
	}

	must(t, g.SetCores(0))
	name, want := "cpu.cfs_quota_us", "-1"
	if g.v2() {
		name, want = "cpu.max", "max 100000"
	}
	if got, _ := read(g.file(cpu, name)); got != want {
		t.Errorf("%s is %q, want %q", name, got, want)
	}
}
