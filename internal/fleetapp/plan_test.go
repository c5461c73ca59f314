package fleetapp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The test plays a leader that does what the plan says, among hosts that come and go.
func TestThePlanConvergesAndTouchesNothingElse(t *testing.T) {
	hosts := []string{"a", "b", "c", "d", "e"}
	rapid.Check(t, func(t *rapid.T) {
		g := goal{instances: rapid.IntRange(0, 6).Draw(t, "instances"), replaces: rapid.Bool().Draw(t, "replaces")}
		var seats []seat
		for index := range g.instances {
			seats = append(seats, seat{index, rapid.SampledFrom(hosts).Draw(t, "host")})
		}
		for range rapid.IntRange(1, 8).Draw(t, "spells") {
			v := verdict{act: rapid.IntRange(0, 4).Draw(t, "act") > 0, down: rapid.SliceOfNDistinct(rapid.SampledFrom(hosts), 0, 2, rapid.ID).Draw(t, "down")}
			v.lost = v.down[:rapid.IntRange(0, len(v.down)).Draw(t, "lost")]
			g.instances -= rapid.IntRange(0, min(1, g.instances)).Draw(t, "scaled down")
			up := slices.DeleteFunc(slices.Clone(hosts), v.isDown)
			at := func(index int, where func(string) bool) (n int) {
				for _, s := range seats {
					if s.index == index && where(s.host) {
						n++
					}
				}
				return n
			}
			isUp, notLost := func(h string) bool { return !v.isDown(h) }, func(h string) bool { return !v.isLost(h) }

			if g.needsVisit(seats, up, v) {
				for _, index := range g.vacancies(seats, v) {
					if !v.act || !g.replaces || index >= g.instances || at(index, notLost) > 0 {
						t.Fatalf("index %d is vacant among %v with %+v", index, seats, v)
					}
					seats = append(seats, seat{index, rapid.SampledFrom(up).Draw(t, "new host")})
				}
				for i := 0; i < len(seats); i++ {
					if s := seats[i]; isUp(s.host) && (s.index >= g.instances || at(s.index, isUp) > 1) {
						seats, i = slices.Delete(seats, i, i+1), i-1
					}
				}
			}

			if g.needsVisit(seats, up, v) {
				t.Fatalf("one visit did not settle %v with %+v", seats, v)
			}
			for index := 0; v.act && index < 6; index++ {
				if wanted := index < g.instances; wanted && g.replaces && at(index, notLost) == 0 || at(index, isUp) > 1 || !wanted && at(index, isUp) > 0 {
					t.Fatalf("index %d of %d is wrong among %v with %+v", index, g.instances, seats, v)
				}
			}
		}
	})
}

func TestNeedsVisit(t *testing.T) {
	up, away, lost := []string{"a", "b", "d"}, verdict{act: true, down: []string{"c"}}, verdict{act: true, down: []string{"c"}, lost: []string{"c"}}
	for name, c := range map[string]struct {
		goal    goal
		seats   []seat
		verdict verdict
		want    bool
	}{
		"an instance that is gone":            {goal{instances: 1, replaces: true}, nil, away, true},
		"a start that was killed":             {goal{instances: 1, replaces: true, starting: true}, nil, lost, false},
		"a killed start's lost instance":      {goal{instances: 1, replaces: true, starting: true}, []seat{{0, "c"}}, lost, true},
		"a stopped app with one to come back": {goal{stopped: true}, []seat{{0, "c"}}, lost, false},
		"a stopped app with none":             {goal{stopped: true}, nil, lost, true},
		"an app scaled to none":               {goal{}, nil, lost, false},
		"a droplet on a host that is away":    {goal{keepers: []string{"a", "b", "c"}}, nil, away, false},
		"a droplet on a lost host":            {goal{keepers: []string{"a", "b", "c"}}, nil, lost, true},
		"a droplet on a removed host":         {goal{keepers: []string{"a", "b", "x"}}, nil, away, true},
	} {
		if got := c.goal.needsVisit(c.seats, up, c.verdict); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
