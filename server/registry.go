package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

var errUnknownHandle = fault.NotFound.Of(fault.Container).New("unknown handle",
	"List shows the handles; a container that no connection refers to is destroyed after its grace time")

// An entry is a container in the registry.
type entry struct {
	container.Container
	owner owner.Owner
	// arrival orders containers and connections in one sequence.
	arrival uint64
	// namers counts the open connections that have named the container.
	namers int
	// released is when it arrived, or when a connection that named it last closed.
	released time.Time
	// condemned means that it is reaped whoever refers to it.
	condemned, reaping bool
	// scheduled is the expiry that expiryTimer is set for.
	scheduled   time.Time
	expiryTimer *time.Timer
}

// The registry knows the containers and connections, and who refers to whom.
type registry struct {
	// events gets "create" and "destroy" under the lock, so that a client that has
	// seen one finds it true.
	events       *events.Broker
	changed      chan struct{}
	reap, expire func(*entry)

	mu          sync.Mutex // guards the fields below, the entries and the connections' references
	entries     map[string]*entry
	reserved    map[string]bool
	connections map[*connection]bool
	arrivals    uint64
	// departures are by the owner of the connection.
	departures map[owner.Owner]departures
	// nextReview is the earliest time of the next review, and reviewDue means that
	// the reaper is set for then.
	nextReview time.Time
	reviewDue  bool
	// reaper is nil while nothing may be reaped.
	reaper *time.Timer
}

func newRegistry(broker *events.Broker, reap, expire func(*entry)) *registry {
	return &registry{
		events: broker, changed: make(chan struct{}, 1), reap: reap, expire: expire,
		entries: map[string]*entry{}, reserved: map[string]bool{}, connections: map[*connection]bool{},
		departures: map[owner.Owner]departures{},
	}
}

// adopt registers the containers of an earlier server. Their grace times start anew.
func (r *registry) adopt(containers []container.Container, reap bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range containers {
		r.insert(c)
	}
	if reap {
		r.reaper = time.AfterFunc(0, r.reapExpired)
	}
}

func (r *registry) insert(c container.Container) *entry {
	r.arrivals++
	e := &entry{Container: c, owner: owner.Of(c.Handle()), arrival: r.arrivals, released: time.Now()}
	r.entries[c.Handle()] = e
	r.schedule(e, 0)
	return e
}

func errExists(handle string) error {
	return fault.AlreadyExists.Of(fault.Container).New(fmt.Sprintf("container with handle: %s already exists.", handle), "destroy it first, or choose another handle")
}

// reserve holds a handle for a container that is being created.
func (r *registry) reserve(handle string) (release func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reserved[handle] || r.lookUp(handle) != nil {
		return nil, errExists(handle)
	}
	r.reserved[handle] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.reserved, handle)
	}, nil
}

// add registers a new container. One that goes by its id reserved nothing, and
// can find that a client took the id for a handle.
func (r *registry) add(creator *connection, c container.Container, reserved bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !reserved && (r.reserved[c.Handle()] || r.lookUp(c.Handle()) != nil) {
		return errExists(c.Handle())
	}
	e := r.insert(c)
	creator.refer(e)
	r.publish("create", e)
	r.announce()
	return nil
}

// name returns a container that a connection has named, and so refers to. Unless
// id is nil, the container must have it.
func (r *registry) name(c *connection, handle string, id *string) (*entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.lookUp(handle)
	if e == nil {
		return nil, errUnknownHandle
	}
	if id != nil && *id != e.ID {
		return nil, fault.Advise(errUnknownHandle, "the container with that id is gone, and another has the handle now")
	}
	c.refer(e)
	return e, nil
}

// update follows a request for a container. It removes the container if that is
// destroyed, and announces a change if the request reserves memory or disk.
func (r *registry) update(e *entry, reserves bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lookUp(e.Handle()) != e {
		return
	}
	if reserves {
		r.announce()
	}
	if !e.Expiry().Equal(e.scheduled) {
		r.schedule(e, 0)
	}
}

// lookUp returns the container that has a handle, or nil. It removes one that is
// destroyed, so that no request can find that and still see it listed. The caller
// holds r.mu.
func (r *registry) lookUp(handle string) *entry {
	e := r.entries[handle]
	if e == nil || !e.Destroyed() {
		return e
	}
	delete(r.entries, handle)
	r.schedule(e, 0) // This stops its timer.
	for c := range r.connections {
		delete(c.named, e)
	}
	r.publish("destroy", e)
	r.announce()
	return nil
}

func (r *registry) publish(kind string, e *entry) {
	r.events.Publish(&proto.EventsResponse{Type: &kind, Handle: new(e.Handle()), ContainerId: new(e.ID)})
}

func (r *registry) announce() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *registry) find(handle string) (container.Container, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.lookUp(handle); e != nil {
		return e.Container, true
	}
	return container.Container{}, false
}

// containers returns all, oldest first. The order comes from their records, so a
// restart keeps it.
func (r *registry) containers() []container.Container {
	r.mu.Lock()
	entries := slices.Collect(maps.Values(r.entries))
	r.mu.Unlock()
	entries = slices.DeleteFunc(entries, (*entry).Destroyed)
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Or(a.CreatedAt().Compare(b.CreatedAt()), cmp.Compare(a.ID, b.ID)) })
	containers := make([]container.Container, len(entries))
	for i, e := range entries {
		containers[i] = e.Container
	}
	return containers
}

func (r *registry) openConnections() []*connection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.connections))
}

func (r *registry) greetings() []*greeting {
	var greetings []*greeting
	for _, c := range r.openConnections() {
		greetings = append(greetings, c.greeting.Load())
	}
	return greetings
}
