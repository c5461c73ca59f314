package cgroup

import (
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestSignalSparesOneAndStaysInside(t *testing.T) {
	p := newParent(t)
	g, other := newGroupIn(t, p), newGroupIn(t, p)
	spared := start(t, g, "exec sleep 1000").Process.Pid
	bystander := start(t, other, "exec sleep 1000").Process.Pid
	const many = pidfdBatch + 10
	start(t, g, "for i in {2.."+decimal(many)+"}; do read -r </dev/ptmx & done; wait")
	await(t, "all have started", func() bool { return procCount(t, g) == many+1 })
	if !g.Holds(spared) || g.Holds(bystander) || g.Holds(os.Getpid()) {
		t.Error("Holds is wrong")
	}

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 32, Max: limit.Max}))
	n, err := g.Signal(syscall.SIGTERM, spared)
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if n != many || err != nil {
		t.Errorf("signalled %d, %v; want %d", n, err, many)
	}
	await(t, "one is left", func() bool { return procCount(t, g) == 1 })
	if !g.Holds(spared) || !other.Holds(bystander) {
		t.Error("signalled too many")
	}
}

func TestKillBeatsForking(t *testing.T) {
	for name, sparing := range map[string]bool{"all": false, "but one": true} {
		t.Run(name, func(t *testing.T) {
			g := newGroup(t)
			must(t, g.SetPids(40))
			var except int
			var want []int
			if sparing {
				except = start(t, g, "exec sleep 1000").Process.Pid
				want = []int{except}
			}
			start(t, g, "f() { while :; do f & done; }; f")
			await(t, "the pids limit refuses a fork", func() bool {
				events, err := readTable(g.file(pids, "pids.events"))
				must(t, err)
				return events["max"] > 0
			})
			if n := procCount(t, g); n > 40 {
				t.Errorf("%d processes under a limit of 40", n)
			}

			must(t, g.Kill(patient(t), except))
			if procs, _ := g.Procs(); !slices.Equal(procs, want) {
				t.Errorf("left %v, want %v", procs, want)
			}
		})
	}
}

func TestFreezeThawAndKill(t *testing.T) {
	g := newGroup(t)
	except := start(t, g, "exec sleep 1000").Process.Pid
	start(t, g, spin)
	must(t, g.Freeze(patient(t)))
	if frozen, err := g.Frozen(); !frozen || err != nil {
		t.Fatalf("frozen: %v, %v", frozen, err)
	}
	atFreeze := cpuUsed(t, g)
	must(t, g.Thaw())
	await(t, "it runs again", func() bool { return cpuUsed(t, g) > atFreeze+2*clockTick })

	must(t, g.Freeze(patient(t)))
	must(t, g.Kill(patient(t), except))
	if frozen, _ := g.Frozen(); frozen || procCount(t, g) != 1 {
		t.Errorf("after Kill: frozen %v, %d processes", frozen, procCount(t, g))
	}
}

func TestPids(t *testing.T) {
	g := newGroup(t)
	for limit, want := range map[uint64]uint64{0: 0, 7: 7, maxPids: maxPids, 1 << 63: 0} {
		must(t, g.SetPids(limit))
		if got, err := g.PidsLimit(); got != want || err != nil {
			t.Errorf("limit %d reads %d, %v; want %d", limit, got, err, want)
		}
	}
	start(t, g, "sleep 1000 & sleep 1000 & wait")
	await(t, "three are counted", func() bool { n, _ := g.Pids(); return n == 3 })
}
