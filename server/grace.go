package server

import (
	"fmt"
	"time"

	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// reapRetry spaces out the attempts on a container that fails to be destroyed.
const reapRetry = 5 * time.Second

// reviewPause, for each container, spaces out the reviews. However fast clients come
// and go, those then take a small part of one core.
const reviewPause = 25 * time.Microsecond

type role int

const (
	undecided role = iota // has sent nothing but Hello, and refers like a user
	observer              // has only watched, and refers to nothing
	user
)

// references are the containers that a connection keeps from being reaped:
// those that it sees and that arrived before it, and those that it named.
type references struct {
	arrival uint64
	role    role
	named   map[*entry]bool
}

func (c *references) refer(e *entry) {
	if !c.named[e] {
		c.named[e] = true
		e.namers++
	}
}

// connect registers a connection, unless there are too many.
func (r *registry) connect(c *connection) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	limit := maxConnections
	if c.restricted() {
		limit = maxOwnersConnections
	}
	if len(r.connections) >= limit {
		return fault.Exhausted.New(fmt.Sprintf("too many connections: the limit is %d", limit), "close idle connections, or reuse them")
	}
	r.arrivals++
	c.references = references{arrival: r.arrivals, named: map[*entry]bool{}}
	r.connections[c] = true
	return nil
}

// classify takes in the kind of a connection's request.
func (r *registry) classify(c *connection, observing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !observing {
		c.role = user
	} else if c.role == undecided {
		c.role = observer
		r.review()
	}
}

func (r *registry) disconnect(c *connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.connections, c)
	if c.role == observer {
		return
	}
	now := time.Now()
	for e := range c.named {
		e.namers--
		e.released = now
	}
	r.departures[c.owner] = r.departures[c.owner].with(departure{c.arrival, now})
	r.review()
}

// condemn has a container destroyed now or, during a drain, leaves that to the next server.
func (r *registry) condemn(c container.Container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.lookUp(c.Handle()); e != nil && e.ID == c.ID {
		e.condemned = true
		r.review()
	}
}

func (r *registry) reapExpired() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reviewDue = false
	r.review()
}

// review reaps the containers whose time is up and sets the timer for the next.
// It is needed only when a reference goes, since a timer that finds its
// container referenced again does no harm. The caller holds r.mu.
func (r *registry) review() {
	if r.reaper == nil || r.reviewDue {
		return
	}
	now := time.Now()
	if r.reviewDue = now.Before(r.nextReview); r.reviewDue {
		r.reaper.Reset(r.nextReview.Sub(now))
		return
	}
	r.nextReview = now.Add(time.Duration(len(r.entries)) * reviewPause)
	newest := map[owner.Owner]uint64{}
	for c := range r.connections {
		if c.role != observer {
			newest[c.owner] = max(newest[c.owner], c.arrival)
		}
	}
	var soonest time.Duration
	for _, e := range r.entries {
		grace, mortal := e.GraceTime()
		spared := !mortal || e.namers > 0 || e.arrival < max(newest[owner.None], newest[e.owner])
		if e.reaping || spared && !e.condemned {
			continue
		}
		if left := grace - r.unreferencedFor(e, now); left <= 0 || e.condemned {
			e.reaping = true
			r.reap(e)
		} else if soonest == 0 || left < soonest {
			soonest = left
		}
	}
	if r.reaper.Stop(); soonest > 0 {
		r.reaper.Reset(soonest)
	}
}

// unreferencedFor returns how long ago a connection last let go of a container.
func (r *registry) unreferencedFor(e *entry, now time.Time) time.Duration {
	return min(now.Sub(e.released),
		now.Sub(r.departures[owner.None].lastAfter(e.arrival)), now.Sub(r.departures[e.owner].lastAfter(e.arrival)))
}

func (r *registry) stopReaping() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reaper != nil {
		r.reaper.Stop()
		r.reaper = nil
	}
}

// reap destroys a container in the background. The caller holds the registry's lock.
func (s *Server) reap(e *entry) {
	reason := "grace time is over"
	if e.condemned {
		reason = "removing a container whose main process has ended"
	}
	s.busy.Go(func() {
		s.log.Info(reason, "handle", e.Handle())
		_, _ = e.Dispatch(nil, &proto.DestroyRequest{Handle: new(e.Handle())}) // Dispatch logs a failure
		s.registry.update(e, false)
		if !e.Destroyed() {
			time.AfterFunc(reapRetry, func() { s.registry.reconsider(e) })
		}
	})
}

func (r *registry) reconsider(e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.reaping = false
	r.review()
}
