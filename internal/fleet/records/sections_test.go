//go:build !guest

package records

import (
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"pgregory.net/rapid"
)

// The hosts are only the keys that every release writes.
func samplesCoverTheFleet(t *testing.T, s *Store) {
	up := map[string]bool{}
	write := func(ops []clientv3.Op) {
		for batch := range slices.Chunk(ops, maxOps) {
			must(s.commit(t.Context(), nil, batch...))(t)
		}
	}
	add := func(format string, n int) {
		var ops []clientv3.Op
		for i := range n {
			name := fmt.Sprintf(format, i)
			up[name] = true
			ops = append(ops, put(livePrefix+name, Live{}), put(pendingKey(name, "x"), Reservation{}), clientv3.OpPut(cordonsPrefix+name, ""))
		}
		write(ops)
	}
	// cover samples until it has seen every host, and returns how often it read them all.
	cover := func() (wholes int) {
		t.Helper()
		seen := map[string]bool{}
		for n := 0; len(seen) < len(up); n++ {
			hosts, whole, err := s.Sample(t.Context())
			check(t, err)
			if n > 5000 || !whole && len(hosts) > 4*sectionSize {
				t.Fatalf("sample %d has %d hosts, and %d of %d were seen", n, len(hosts), len(seen), len(up))
			} else if whole {
				wholes++
				continue
			}
			for _, h := range hosts {
				if seen[h.Name] = true; !up[h.Name] || h.Containers != 1 || !h.Cordoned {
					t.Fatalf("sampled %+v", h)
				}
			}
		}
		return wholes
	}
	add("n%d", 60)
	add("n%d-b", 60)
	add("n%d.c", 60)
	if wholes := cover(); wholes != 1 {
		t.Errorf("read the whole of a new fleet %d times", wholes)
	}
	add("A%d", 2)
	add("z%d", 2)
	if wholes := cover(); wholes != 0 {
		t.Errorf("read the whole fleet %d times for four more hosts", wholes)
	}
	add("rack-%d", 100)
	if wholes := cover(); wholes != 1 {
		t.Errorf("read the whole fleet %d times for a new rack", wholes)
	}

	write([]clientv3.Op{clientv3.OpDelete(livePrefix+"B", clientv3.WithRange(livePrefix+"y"))})
	hosts, whole, err := s.Sample(t.Context())
	if err != nil || !whole || len(hosts) != 4 || len(must(s.pickSections(t.Context()))(t)) > 0 {
		t.Errorf("in a fleet that has shrunk: %d hosts, whole %v, error %v", len(hosts), whole, err)
	}
}

func TestASpanHasTheReservationsOfItsHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`[a0.-]{1,4}`), 3, 3).Draw(t, "names")
		slices.Sort(names)
		wide, key := span{names[0], names[2]}.withSuffixes(), names[1]+"/\xff"
		if names[1] < names[2] && (key < wide.from || key >= wide.to) {
			t.Fatalf("%q is outside %q", key, wide)
		}
	})
}
