package names

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/storage/reserve"
)

// restartInterval spaces the attempts to start a resolver that keeps failing.
const restartInterval = time.Second

// linger is how long a resolver outlasts its last view. Starting one takes half as
// long as all the rest of a Create, and the next container often follows at once.
const linger = 5 * time.Second

// Options configure a [Service].
type Options struct {
	// Dir holds the records of the resolvers' cgroups, which lie beneath Cgroups.
	Dir     string
	Reserve *reserve.Reserve
	Cgroups *cgroup.Parent
	// Upstreams are the name servers to ask, or none for the host's.
	Upstreams []netip.Addr
	// Open lets a container reach the addresses that it is about to be told.
	Open func(Answer) error
	Log  *slog.Logger
}

// A Service keeps a resolver running for as long as any container has a view. It is
// safe for concurrent use.
type Service struct {
	options Options

	// served has the keys of views, so that a container without one waits for no lock.
	served sync.Map

	mu      sync.Mutex // guards the fields below, and is held during a call to the resolver
	views   map[string]*View
	current *process // nil if there have been no views for a while, or its start failed
	started time.Time
	idle    *time.Timer // ends a resolver that has no views
	closed  bool
}

// New returns a service that has changed nothing yet. Call [Service.Start] next.
func New(o Options) *Service { return &Service{options: o, views: map[string]*View{}} }

// Start replaces the last server's resolver. If that fails, the old one serves on
// while the service keeps trying.
func (s *Service) Start(views []*View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range views {
		s.add(v)
	}
	s.restart()
}

// Set gives a container a view, which must not be changed afterwards. After an
// error the earlier one stands.
func (s *Service) Set(v *View) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		err = s.current.apply(Change{Set: []*View{v}})
	}
	if s.current == nil || err != nil && !isRefusal(err) {
		if err = s.replace(v); err != nil {
			s.restart()
		}
	}
	if err != nil {
		return fmt.Errorf("set up the container's names: %w", err)
	}
	s.add(v)
	return nil
}

func (s *Service) add(v *View) {
	s.views[v.ID] = v
	s.served.Store(v.ID, nil)
}

// Remove takes a container's view away, if it has one. The resolver ends soon
// after the last.
func (s *Service) Remove(id string) {
	if _, found := s.served.LoadAndDelete(id); !found {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.views, id)
	switch {
	case s.current == nil || s.current.apply(Change{Remove: id}) != nil:
		s.restart()
	case len(s.views) > 0:
	case s.idle == nil:
		s.idle = time.AfterFunc(linger, s.endIfIdle)
	default:
		s.idle.Reset(linger)
	}
}

func (s *Service) endIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed && s.current != nil && len(s.views) == 0 {
		s.restart()
	}
}

// Close lets go of the resolver, which runs on if it has views.
func (s *Service) Close() {
	s.endIfIdle()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.disconnect()
}

func (s *Service) disconnect() {
	if s.current != nil {
		s.current.hangUp()
		s.current = nil
	}
}

// restart makes the resolver one that has just the service's views, now or later.
func (s *Service) restart() {
	var err error
	if len(s.views) > 0 {
		err = s.replace()
	} else {
		s.disconnect()
		err = s.options.endProcesses(nil)
	}
	if err != nil {
		s.options.Log.Error("cannot replace the resolver; trying again in a second", "error", err)
		s.restartLater(restartInterval)
	}
}

func (s *Service) restartLater(delay time.Duration) {
	failed := s.current
	time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.closed && s.current == failed {
			s.restart()
		}
	})
}

// replace starts a resolver with the service's views and then any others, and ends
// all earlier resolvers once it listens.
func (s *Service) replace(added ...*View) error {
	s.disconnect()
	s.started = time.Now()
	next, err := s.options.startProcess(s.lost)
	if err != nil {
		return fmt.Errorf("start the resolver: %w", err)
	}
	if err = next.apply(Change{Set: slices.Collect(maps.Values(s.views))}); isRefusal(err) {
		// A container whose link is gone must not cost the others their names.
		s.options.Log.Warn("some containers are left without a resolver", "error", err)
		err = nil
	}
	if err == nil {
		err = next.apply(Change{Set: added})
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start the resolver: %w", err), s.options.end(next))
	}
	s.current = next
	return s.options.endProcesses(next)
}

func (s *Service) lost(p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == p {
		s.options.Log.Warn("the resolver has died or hung up, and is replaced")
		s.restartLater(restartInterval - time.Since(s.started))
	}
}
