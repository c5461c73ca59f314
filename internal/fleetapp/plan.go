package fleetapp

import (
	"slices"

	"github.com/warden/warden/internal/app"
)

// A goal is the part of an app's record that says what the leader is to do.
type goal struct {
	instances int
	// replaces says that the app has a restart policy and can run on any host.
	replaces bool
	// starting says that its first start never finished, so it may never have worked.
	starting bool
	stopped  bool
	// keepers are the hosts that have its droplet, if it has one.
	keepers []string
}

func goalOf(r *app.Record) goal {
	g := goal{
		instances: r.Instances, replaces: r.Current.Restarts() && r.PinnedBy() == "",
		starting: r.Rollout != nil && r.Rollout.Kind == app.KindStart, stopped: r.Stopped,
	}
	if droplet := r.Current.Droplet; droplet != nil {
		g.keepers = droplet.Hosts
	}
	return g
}

// A seat is an instance as etcd knows it.
type seat struct {
	index int
	host  string
}

// seatsByApp reads the app and the index from each handle.
func seatsByApp(hostsByHandle map[string]string) map[string][]seat {
	seats := map[string][]seat{}
	for handle, host := range hostsByHandle {
		if name, index, ok := app.ParseHandle(handle); ok {
			seats[name] = append(seats[name], seat{index, host})
		}
	}
	return seats
}

// vacancies returns the indexes that need a new instance: those that have none,
// except on hosts that are lost.
func (g goal) vacancies(seats []seat, v verdict) (indexes []int) {
	if !g.replaces || !v.act {
		return nil
	}
	known, filled := map[int]bool{}, map[int]bool{}
	for _, s := range seats {
		known[s.index], filled[s.index] = true, filled[s.index] || !v.isLost(s.host)
	}
	for index := range g.instances {
		if !filled[index] && (known[index] || !g.starting) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// hasSurplus reports whether the hosts that are up have more than the app wants.
func (g goal) hasSurplus(seats []seat, v verdict) bool {
	taken := map[int]bool{}
	for _, s := range seats {
		if v.isDown(s.host) {
			continue
		}
		if s.index >= g.instances || taken[s.index] {
			return true
		}
		taken[s.index] = true
	}
	return false
}

// lacksCopies reports whether more hosts should have the droplet, and could.
func (g goal) lacksCopies(up []string, v verdict) bool {
	copies := 0
	for _, host := range g.keepers {
		if _, isUp := slices.BinarySearch(up, host); isUp || v.isDown(host) && !v.isLost(host) {
			copies++
		}
	}
	return len(g.keepers) > 0 && !g.stopped && copies < min(app.DropletCopies, len(up))
}

// needsVisit says from etcd alone whether there is anything to do for an app. up is sorted.
func (g goal) needsVisit(seats []seat, up []string, v verdict) bool {
	return v.act && (len(g.vacancies(seats, v)) > 0 || g.hasSurplus(seats, v) || g.lacksCopies(up, v) || g.stopped && len(seats) == 0)
}
