package fleetapp

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fleet/records"
)

// The model keeps every second's facts and looks back over them.
func TestAHostIsLostOnlyAfterAnUnbrokenOutage(t *testing.T) {
	hosts, quiet := []string{"a", "b", "c", "d", "e"}, int(quietPeriod/time.Second)
	type second struct {
		clear bool
		down  []string
	}
	rapid.Check(t, func(t *rapid.T) {
		after := rapid.IntRange(1, 30).Draw(t, "replace_after")
		o, past := outages{replaceAfter: time.Duration(after) * time.Second}, []second{}
		throughout := func(seconds int, holds func(second) bool) bool {
			return len(past) > seconds && !slices.ContainsFunc(past[len(past)-1-seconds:], func(s second) bool { return !s.clear || !holds(s) })
		}
		for range rapid.IntRange(1, 12).Draw(t, "spells") {
			down := rapid.SliceOfNDistinct(rapid.SampledFrom(hosts), 0, 3, rapid.ID).Draw(t, "down")
			trouble := rapid.SampledFrom([]string{"", "", "", "", "etcd", "awaited", "stalled"}).Draw(t, "trouble")
			seconds := rapid.IntRange(1, 40).Draw(t, "seconds")
			if trouble == "stalled" {
				past = append(past, make([]second, quiet+seconds)...)
				continue
			}
			for range seconds {
				if past = append(past, second{trouble == "" && len(down) < 3, down}); trouble == "etcd" {
					o.interrupt()
					continue
				}
				v := o.observe(time.Unix(int64(len(past)), 0), records.Attendance{Members: len(hosts), Down: down, Awaited: trouble == "awaited"})
				if want := throughout(quiet, func(second) bool { return true }); v.act != want {
					t.Fatalf("second %d: %+v", len(past), v)
				}
				for _, host := range hosts {
					if want := throughout(after, func(s second) bool { return slices.Contains(s.down, host) }); slices.Contains(v.lost, host) != want {
						t.Fatalf("second %d, host %s: %+v", len(past), host, v)
					}
				}
			}
		}
	})
}

func TestTooManyHostsAreDown(t *testing.T) {
	for _, c := range []struct {
		members, down, cordoned int
		want                    bool
	}{
		{2, 1, 0, false}, {3, 1, 0, false}, {3, 2, 0, true}, {3, 2, 1, false}, {1000, 500, 0, false}, {1000, 501, 0, true}, {10, 8, 5, true},
	} {
		a := records.Attendance{Members: c.members, Down: make([]string, c.down), Cordoned: make([]string, c.cordoned)}
		if v := new(outages).observe(time.Now(), a); v.tooMany != c.want {
			t.Errorf("%+v: got %+v", c, v)
		}
	}
}
