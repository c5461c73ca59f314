package fleetapp

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
)

const (
	pollInterval = time.Second
	// auditInterval finds what no host's coming or going announces, such as a killed scale.
	auditInterval = time.Minute
	// The leader begins one start in each startInterval, for at most parallelVisits apps at once.
	startInterval  = time.Second
	parallelVisits = 8
	// The pause between visits to an app that stays unsettled doubles from the first to the last.
	firstPause, lastPause = 5 * time.Second, 5 * time.Minute
)

// A leader keeps apps at their count. All that it knows it has read from etcd and
// the hosts, so the next leader can take over at any point.
type leader struct {
	*Fleet
	log     *slog.Logger
	verdict atomic.Pointer[verdict]
	starts  *rate.Limiter
	slots   *semaphore.Weighted
	visits  sync.WaitGroup

	// Only the goroutine of Lead uses the fields below.
	apps map[string]*tracked
	// An audit begins at due, but never before rested.
	due, rested time.Time
	// changed says that the verdict has changed since the last audit.
	changed bool
}

// tracked is what the leader remembers of an app between audits.
type tracked struct {
	// goal is from the record of this revision, and nil if that cannot be read.
	goal     *goal
	revision int64
	// cancel ends the visit that is under way, if busy says that there is one.
	busy   atomic.Bool
	cancel context.CancelFunc
	pause  time.Duration
	next   time.Time
}

// Lead looks after the fleet's apps until ctx ends or etcd fails. Either ends all
// that is under way, and the next call times the hosts' outages anew.
func Lead(ctx context.Context, cfg config.Fleet, log *slog.Logger) error {
	f, err := Open(cfg.Etcd, cfg.TLSDir)
	if err != nil {
		return err
	}
	defer f.Close()
	l := &leader{
		Fleet: f, log: log, apps: map[string]*tracked{},
		starts: rate.NewLimiter(rate.Every(startInterval), 1), slots: semaphore.NewWeighted(parallelVisits),
	}
	l.verdict.Store(&verdict{})
	defer l.visits.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	for hosts := (outages{replaceAfter: time.Duration(cfg.ReplaceAfter) * time.Second}); ; {
		attendance, err := f.records.Attendance(ctx)
		if err != nil {
			return err
		}
		now := time.Now()
		v := hosts.observe(now, attendance)
		if l.adopt(v); v.act && now.After(l.rested) && (l.changed || now.After(l.due)) {
			if err := l.audit(ctx, v); err != nil {
				return err
			}
			// Hosts that keep coming and going must not keep etcd busy.
			l.changed, l.rested = false, now.Add(20*time.Since(now))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func (l *leader) adopt(v verdict) {
	old := l.verdict.Swap(&v)
	if old.equal(v) {
		return
	}
	l.changed = true
	if v.tooMany {
		l.log.Warn("more than half of the hosts are unreachable, so no app is moved")
	}
	for _, host := range v.lost {
		if !old.isLost(host) {
			l.log.Warn("a host is lost", "host", host)
		}
	}
	for _, a := range l.apps {
		if a.pause, a.next = 0, (time.Time{}); !v.act && a.busy.Load() {
			a.cancel()
		}
	}
}

// audit compares all apps with their handles in etcd, and visits those that differ.
func (l *leader) audit(ctx context.Context, v verdict) error {
	l.due = time.Now().Add(auditInterval)
	if err := l.readGoals(ctx); err != nil || len(l.apps) == 0 {
		return err
	}
	placed, err := l.records.HostsByHandle(ctx)
	if err != nil {
		return err
	}
	hosts, err := l.client.Hosts(ctx)
	if err != nil {
		return err
	}
	var up []string
	for _, host := range hosts {
		up = append(up, host.Name)
	}
	seats := seatsByApp(placed)
	for name, a := range l.apps {
		// etcd cannot tell a replacement from one that the last leader left half started.
		doubtful := l.changed && slices.ContainsFunc(seats[name], func(s seat) bool { return v.isLost(s.host) })
		switch {
		case a.busy.Load():
			a.next = time.Now().Add(max(a.pause, firstPause))
		case a.goal == nil || !doubtful && !a.goal.needsVisit(seats[name], up, v):
			a.pause, a.next = 0, time.Time{}
			continue
		case time.Now().After(a.next):
			l.begin(ctx, name, a)
		}
		if a.next.Before(l.due) {
			l.due = a.next
		}
	}
	return nil
}

// readGoals reads the records that have changed since the last audit.
func (l *leader) readGoals(ctx context.Context) error {
	revisions, err := l.records.Apps(ctx)
	if err != nil {
		return err
	}
	for name, a := range l.apps {
		if revisions[name] == 0 && !a.busy.Load() {
			delete(l.apps, name)
		}
	}
	for name, revision := range revisions {
		if l.apps[name] == nil {
			l.apps[name] = &tracked{}
		}
		a := l.apps[name]
		if a.revision == revision {
			continue
		}
		record, err := l.newStore(records.GivesWay).Load(ctx, name)
		switch a.goal, a.revision, a.pause, a.next = nil, revision, 0, (time.Time{}); {
		case errors.Is(err, records.ErrUnavailable), ctx.Err() != nil:
			return err
		case err != nil:
			l.log.Warn("cannot look after an app", "app", name, "error", fault.Line(err))
		case record != nil:
			a.goal = new(goalOf(record))
		}
	}
	return nil
}

func (l *leader) begin(ctx context.Context, name string, a *tracked) {
	ctx, cancel := context.WithCancel(ctx)
	a.pause = min(max(2*a.pause, firstPause), lastPause)
	a.cancel, a.next = cancel, time.Now().Add(a.pause)
	a.busy.Store(true)
	l.visits.Go(func() {
		defer a.busy.Store(false)
		defer cancel()
		if l.slots.Acquire(ctx, 1) != nil {
			return
		}
		defer l.slots.Release(1)
		if err := l.visit(ctx, name); err != nil && ctx.Err() == nil {
			l.log.Warn("cannot bring an app to its count", "app", name, "error", fault.Line(err))
		}
	})
}
