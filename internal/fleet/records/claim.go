package records

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/warden/warden/internal/fault"
)

// settleTimeout bounds a client's wait for the host to count a new container.
const settleTimeout = time.Second

// ErrOutdated reports that a claim was decided on facts that no longer hold.
var ErrOutdated = fault.Unavailable.Errorf("the fleet changed meanwhile")

// A Claim holds a handle and room on a host while a client creates the
// container. Settle, Release or Abandon must end it. If the client dies instead,
// the lease runs out and the host frees the handle or keeps it, as fits.
type Claim struct {
	store *Store
	lease *concurrency.Session
	at    Location
	// founded are the groups that had no host before the claim.
	founded []string
}

// Claim registers a free handle to a host that is up and not cordoned, or
// returns [ErrOutdated]. With exact, it also requires that the host's load is
// still as it was read, so that clients that chose together choose again.
// The groups of r must still have the homes that are given.
func (s *Store) Claim(ctx context.Context, host Candidate, handle string, r Reservation, homes Homes, exact bool) (*Claim, error) {
	lease, err := s.newLease(ctx)
	if err != nil {
		return nil, err
	}
	conditions, writes, founded := claimGroups(host.Name, r.Groups, homes)
	conditions = append(conditions, absent(handlesPrefix+handle), present(livePrefix+host.Name), absent(cordonsPrefix+host.Name))
	if exact {
		conditions = append(conditions,
			unchanged(livePrefix+host.Name, host.liveAt), noneWrittenAfter(pendingKey(host.Name, ""), host.readAt))
	}
	writes = append(writes, register(host.Name, handle)...)
	reply, err := s.commit(ctx, conditions, append(writes, put(pendingKey(host.Name, handle), r, clientv3.WithLease(lease.Lease())))...)
	if err == nil && reply.Succeeded {
		return &Claim{s, lease, Location{Handle: handle, Host: host.Name, revision: reply.Header.Revision}, founded}, nil
	}
	lease.Orphan()
	if err == nil {
		err = ErrOutdated
	}
	return nil, err
}

// Settle ends the claim of a container that was made. It waits briefly until
// the host has replaced the reservation with its new load, so that the caller's
// next placement sees it.
func (c *Claim) Settle(ctx context.Context) {
	c.lease.Orphan()
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	key := pendingKey(c.at.Host, c.at.Handle)
	// Watching from the claim's revision would wait for etcd's catch-up loop,
	// which runs ten times a second.
	err := c.store.watch(ctx, key, func() error {
		if gone, err := c.store.try(ctx, when(absent(key))); !gone {
			return err
		}
		return errSettled
	})
	if !errors.Is(err, errSettled) {
		c.Release(ctx)
	}
}

var errSettled = errors.New("settled")

// Release ends the claim of a container that may or may not have been made.
// The host knows, and frees the handle if it was not.
func (c *Claim) Release(ctx context.Context) {
	c.lease.Orphan()
	c.store.revoke(context.WithoutCancel(ctx), c.lease.Lease())
}

// Abandon ends the claim of a container that was certainly not made.
func (c *Claim) Abandon(ctx context.Context) {
	_ = c.store.Free(context.WithoutCancel(ctx), c.at) // or else the host does
	for _, group := range c.founded {
		_, _ = c.store.commit(context.WithoutCancel(ctx), nil, freeGroup(c.at.Host, group, c.at.revision))
	}
	c.Release(ctx)
}
