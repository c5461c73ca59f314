package fleet

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fleet/records"
)

const gib = 1 << 30

func candidate(name string, memory, reserved uint64, containers, slots uint32) records.Candidate {
	return records.Candidate{Name: name, Live: records.Live{
		MemoryBytes: memory, MemoryReservedBytes: reserved, Containers: containers, MaxContainers: slots,
	}}
}

func TestChoose(t *testing.T) {
	type hosts = []records.Candidate
	cordoned := candidate("a", 64*gib, 0, 0, 1024)
	cordoned.Cordoned = true
	for name, c := range map[string]struct {
		hosts    hosts
		siblings spread
		want     string
	}{
		"more memory":           {hosts{candidate("a", 8*gib, 0, 0, 1024), candidate("b", 64*gib, 8*gib, 9, 1024)}, nil, "b"},
		"less reserved":         {hosts{candidate("a", 8*gib, 4*gib, 1, 1024), candidate("b", 8*gib, 0, 3, 1024)}, nil, "b"},
		"fewer containers":      {hosts{candidate("a", 8*gib+4096, 0, 2, 1024), candidate("b", 8*gib, 0, 1, 1024)}, nil, "b"},
		"a pool nearly used up": {hosts{candidate("a", 64*gib, 0, 3, 4), candidate("b", 8*gib, 0, 3, 1024)}, nil, "b"},
		"least overcommitted":   {hosts{candidate("a", gib, 1<<64-1, 1, 9), candidate("b", gib, 2*gib, 1, 9)}, nil, "b"},
		"not the cordoned":      {hosts{cordoned, candidate("b", gib, 0, 0, 1)}, nil, "b"},
		"fewer siblings":        {hosts{candidate("a", 64*gib, 0, 1, 99), candidate("b", 8*gib, 0, 0, 99)}, spread{"a": 1}, "b"},
		"room before siblings":  {hosts{candidate("a", gib, gib, 1, 99), candidate("b", 8*gib, 0, 1, 99)}, spread{"b": 1}, "b"},
		"none":                  {hosts{cordoned, candidate("b", gib, 0, 1, 1)}, nil, "no host can take a container: 1 cordoned, 1 full"},
	} {
		best, err := choose(c.hosts, records.Reservation{MemoryBytes: gib}, c.siblings)
		if got := best.Name; err != nil && err.Error() != c.want || err == nil && got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestSiblingsSpreadEvenlyOverUnequalHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var hosts []records.Candidate
		siblings := spread{}
		for i, memory := range rapid.SliceOfN(rapid.Uint64Range(8, 512), 1, 8).Draw(t, "memory") {
			hosts = append(hosts, candidate(fmt.Sprint(i), memory*gib, 0, rapid.Uint32Max(50).Draw(t, "containers"), 1024))
			siblings[fmt.Sprint(i)] = 0
		}
		for range rapid.IntRange(1, 30).Draw(t, "instances") {
			best, err := choose(hosts, records.Reservation{MemoryBytes: gib / 4}, siblings)
			if err != nil {
				t.Fatal(err)
			}
			siblings[best.Name]++
		}
		if counts := slices.Collect(maps.Values(siblings)); slices.Max(counts)-slices.Min(counts) > 1 {
			t.Fatalf("instances by host: %v", siblings)
		}
	})
}
