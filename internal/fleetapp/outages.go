package fleetapp

import (
	"slices"
	"time"

	"github.com/warden/warden/internal/fleet/records"
)

// quietPeriod is how long the leader watches before it acts, at first and after
// trouble with etcd. Members that are alive have joined again by then.
const quietPeriod = 10 * time.Second

// A verdict is what the leader may do, given the hosts' attendance so far.
type verdict struct {
	// act is false while nothing may be started or stopped.
	act bool
	// tooMany says that this is because most hosts are down.
	tooMany bool
	// down are the hosts without a lease, and lost those that have been so for long enough.
	down, lost []string
}

func (v verdict) isDown(host string) bool { return slices.Contains(v.down, host) }
func (v verdict) isLost(host string) bool { return slices.Contains(v.lost, host) }

func (v verdict) equal(w verdict) bool {
	return v.act == w.act && v.tooMany == w.tooMany && slices.Equal(v.down, w.down) && slices.Equal(v.lost, w.lost)
}

// outages times how long hosts have been down. It counts only time that this
// leader saw without a break, so it needs no shared clock and stores nothing.
type outages struct {
	replaceAfter time.Duration

	// first and last are the times of the unbroken run of observations.
	first, last time.Time
	downSince   map[string]time.Time
}

// interrupt starts all timing over.
func (o *outages) interrupt() { *o = outages{replaceAfter: o.replaceAfter} }

func (o *outages) observe(now time.Time, a records.Attendance) verdict {
	// A cordoned host that is down is most likely under maintenance.
	tooMany := 2*(len(a.Down)-len(a.Cordoned)) > a.Members-len(a.Cordoned)
	if tooMany || a.Awaited {
		o.interrupt()
		return verdict{tooMany: tooMany}
	}
	if now.Sub(o.last) > quietPeriod {
		o.interrupt()
		o.first = now
	}
	v, downSince := verdict{act: now.Sub(o.first) >= quietPeriod, down: a.Down}, map[string]time.Time{}
	for _, host := range a.Down {
		since, known := o.downSince[host]
		if !known {
			since = now
		}
		if downSince[host] = since; now.Sub(since) >= o.replaceAfter {
			v.lost = append(v.lost, host)
		}
	}
	o.last, o.downSince = now, downSince
	return v
}
