package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

const surveyInterval = 5 * time.Second

// The index holds what never changes about each sandbox. Credentials are checked
// against it, so a stranger's request costs the server nothing. It is rebuilt
// from the labels at every start.
type index struct {
	mu      sync.RWMutex // guards entries
	entries map[string]*indexEntry
}

type indexEntry struct {
	id, customer              string
	accessToken, trafficToken string
	host                      *client.Client
	added                     time.Time

	// changing is held by a request that changes the sandbox in several steps.
	changing sync.Mutex
	// polling is held while a watcher's events are read.
	polling sync.Mutex
	usage   history
}

// add returns the sandbox's entry, and whether it is new.
func (x *index) add(s *sandbox) (*indexEntry, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if e := x.entries[s.id]; e != nil {
		return e, false
	}
	if x.entries == nil {
		x.entries = map[string]*indexEntry{}
	}
	e := &indexEntry{id: s.id, customer: s.customer, accessToken: s.AccessToken, trafficToken: s.TrafficToken, host: s.host, added: time.Now()}
	x.entries[s.id] = e
	return e, true
}

func (x *index) get(id string) *indexEntry {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.entries[id]
}

func (x *index) all() []*indexEntry {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Values(x.entries))
}

func (x *index) remove(id string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.entries, id)
}

// survey brings the index up to date and samples every sandbox's usage. It takes
// up the commands of the sandboxes that were not in the index, and returns those.
func (g *Gateway) survey(ctx context.Context) (found []*sandbox, err error) {
	began := time.Now()
	response, err := ask[*proto.BulkInfoResponse](ctx, g.Backend, &proto.BulkInfoRequest{Labels: []*proto.Label{{Key: new(customerLabel)}}})
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, entry := range response.GetContainers() {
		s, err := parseSandbox(entry)
		listed[entry.GetHandle()] = !errors.Is(err, errNoSandbox)
		if err == nil && g.index.get(s.id) == nil {
			s.host, err = g.Backend.host(ctx, s.id)
		}
		if err != nil {
			continue // The next survey tries again.
		}
		e, isNew := g.index.add(s)
		if s.running() {
			e.usage.record(e.usage.sample(s))
		}
		if isNew {
			g.adoptCommands(s)
			found = append(found, s)
		}
	}
	for _, e := range g.index.all() {
		if !listed[e.id] && e.added.Before(began) {
			g.index.remove(e.id)
		}
	}
	return found, nil
}

func (g *Gateway) surveyForever(ctx context.Context) {
	for failing := false; sleep(ctx, surveyInterval); {
		_, err := g.survey(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			g.Log.Warn("failed to list the sandboxes", "error", err)
		}
		failing = err != nil
	}
}
