package gateway

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A customer lasts across readings of the keys file.
type customer struct {
	name  string
	quota atomic.Pointer[Quota]
	// Anyone may send traffic to a public port, so that has a budget of its own.
	api, traffic budget

	// creating guards pending, and is held while the sandboxes are counted.
	creating sync.Mutex
	pending  map[string]bool
	// snapshotting is held while snapshots are counted, made or deleted.
	snapshotting sync.Mutex
}

type customers struct {
	mu     sync.RWMutex // guards the maps
	byName map[string]*customer
	// byKey goes by hashes, so that the time of a look-up says nothing of a key.
	byKey map[[sha256.Size]byte]*customer
}

// SetAccounts replaces the customers. The sandboxes of one that is gone can no
// longer be reached, and end at their timeouts.
func (g *Gateway) SetAccounts(accounts []Account) {
	all := &g.customers
	all.mu.Lock()
	defer all.mu.Unlock()
	old := all.byName
	all.byName, all.byKey = map[string]*customer{}, map[[sha256.Size]byte]*customer{}
	for _, account := range accounts {
		c := all.byName[account.Name]
		if c == nil {
			if c = old[account.Name]; c == nil {
				c = &customer{name: account.Name, pending: map[string]bool{}}
			}
			c.quota.Store(&account.Quota)
			c.api.reset(account.Quota)
			c.traffic.reset(account.Quota)
		}
		all.byName[c.name], all.byKey[sha256.Sum256([]byte(account.Key))] = c, c
	}
}

func (all *customers) withKey(key string) *customer {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return all.byKey[sha256.Sum256([]byte(key))]
}

func (all *customers) named(name string) *customer {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return all.byName[name]
}

// A budget admits requests at a rate, and a number of them at once.
type budget struct {
	rate        atomic.Pointer[rate.Limiter]
	open, limit atomic.Int64
}

// burstSeconds is how much of an unused rate can be saved up.
const burstSeconds = 5

func (b *budget) reset(q Quota) {
	b.rate.Store(rate.NewLimiter(rate.Limit(q.Rate), q.Rate*burstSeconds))
	b.limit.Store(int64(q.Concurrency))
}

// admit takes a place, which the caller gives back with leave.
func (b *budget) admit() error {
	if limiter := b.rate.Load(); !limiter.Allow() {
		return tooFast{fault.Exhausted.Errorf("the limit is %v requests a second", limiter.Limit())}
	}
	if limit := b.limit.Load(); b.open.Add(1) > limit {
		b.leave()
		return tooFast{fault.Exhausted.Errorf("the limit is %d open requests and background commands", limit)}
	}
	return nil
}

func (b *budget) leave() { b.open.Add(-1) }

// reserve counts a sandbox against the quota from before it exists. The caller
// releases it once it does, or never will.
func (g *Gateway) reserve(ctx context.Context, c *customer, id string) (release func(), err error) {
	c.creating.Lock()
	defer c.creating.Unlock()
	list, err := ask[*proto.ListResponse](ctx, g.Backend, &proto.ListRequest{Labels: []*proto.Label{label(customerLabel, c.name)}})
	if err != nil {
		return nil, err
	}
	count := len(c.pending)
	for _, handle := range list.GetHandles() {
		if !c.pending[handle] {
			count++
		}
	}
	if limit := c.quota.Load().Sandboxes; count >= limit {
		return nil, fault.Exhausted.Errorf("you have reached your quota of %d sandboxes, which includes paused ones", limit)
	}
	c.pending[id] = true
	return func() {
		c.creating.Lock()
		defer c.creating.Unlock()
		delete(c.pending, id)
	}, nil
}

// checkRoom warns if one customer, within its quota, could take what another is promised.
func (g *Gateway) checkRoom(ctx context.Context, accounts []Account) {
	room, err := ask[*proto.CapacityResponse](ctx, g.Backend, &proto.CapacityRequest{})
	promised, counted := 0, map[string]bool{}
	for _, account := range accounts {
		if !counted[account.Name] {
			promised, counted[account.Name] = promised+account.Quota.Sandboxes, true
		}
	}
	if err == nil && promised > int(room.GetMaxContainers()) {
		g.Log.Warn("the customers' quotas add up to more sandboxes than the server allows", "sandboxes", promised, "allowed", room.GetMaxContainers(),
			"advice", "raise the gateway's quota in the server's owners.users, or lower --sandboxes")
	}
}
