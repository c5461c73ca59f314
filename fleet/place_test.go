package fleet

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fleet/records"
)

// A hostTable counts the records that a search reads.
type hostTable struct {
	t     *rapid.T
	hosts []records.Candidate
	read  int
}

func (f *hostTable) Sample(context.Context) ([]records.Candidate, bool, error) {
	f.read += 16
	return f.hosts[rapid.IntRange(0, len(f.hosts)-16).Draw(f.t, "sample"):][:16], false, nil
}

func (f *hostTable) Named(_ context.Context, names ...string) ([]records.Candidate, error) {
	f.read += len(names)
	return slices.DeleteFunc(slices.Clone(f.hosts), func(h records.Candidate) bool { return !slices.Contains(names, h.Name) }), nil
}

func (f *hostTable) Candidates(context.Context) ([]records.Candidate, error) {
	f.read += len(f.hosts)
	return f.hosts, nil
}

func emptyHosts(t *rapid.T) *hostTable {
	f := &hostTable{t: t}
	for i := range rapid.IntRange(33, 300).Draw(t, "hosts") {
		f.hosts = append(f.hosts, candidate(fmt.Sprint(i), 8*gib, 0, 0, 10))
	}
	return f
}

func TestSearchFindsTheOnlyHostWithRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, s := emptyHosts(t), search{need: records.Reservation{MemoryBytes: gib}}
		only := rapid.IntRange(0, len(f.hosts)-1).Draw(t, "only")
		for i := range f.hosts {
			switch h := &f.hosts[i]; {
			case i == only:
			case i%4 == 0:
				h.Cordoned = true
			case i%4 == 1:
				h.Containers = h.MaxContainers
			case i%4 == 2:
				h.MemoryReservedBytes = h.MemoryBytes
			default:
				s.failed = append(s.failed, h.Name)
			}
		}
		if best, err := s.run(t.Context(), f, nil); err != nil || best.Name != fmt.Sprint(only) {
			t.Fatalf("chose %q: %v", best.Name, err)
		}
	})
}

func TestSearchReadsFewHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, everywhere := emptyHosts(t), spread{}
		for _, h := range f.hosts {
			everywhere[h.Name] = 1
		}
		for _, c := range []struct {
			search search
			homes  records.Homes
			read   int
			host   string
		}{
			{read: 16},
			{search: search{siblings: everywhere}, read: 48},
			{search: search{bound: affinity{near: "5"}}, read: 1, host: "5"},
			{search: search{bound: affinity{near: "5"}, failed: []string{"5"}}, read: 17},
			{search: search{bound: affinity{near: "5"}}, homes: records.Homes{"g": "7"}, read: 2, host: "7"},
			{homes: records.Homes{"g": "7", "h": "7"}, read: 1, host: "7"},
			{search: search{bound: affinity{volumes: []string{"v"}, hosts: []string{"20"}}}, read: 1, host: "20"},
			{search: search{bound: affinity{pin: pin{host: "31"}}}, read: 1, host: "31"},
		} {
			f.read = 0
			if best, err := c.search.run(t.Context(), f, c.homes); err != nil || f.read != c.read || c.host != "" && best.Name != c.host {
				t.Fatalf("%+v: chose %q after reading %d hosts: %v", c, best.Name, f.read, err)
			}
		}
	})
}
