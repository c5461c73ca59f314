package fleetstore

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

// settleTimeout bounds a client's wait for the host to count a new container.
const settleTimeout = time.Second

// A handle's two keys are always written and deleted together.
func register(host, handle string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpPut(handlesPrefix+handle, host), clientv3.OpPut(placedKey(host, handle), "")}
}

func unregister(host, handle string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpDelete(handlesPrefix + handle), clientv3.OpDelete(placedKey(host, handle))}
}

// A Location is where a handle is registered.
type Location struct {
	Handle string
	// Host is empty if no host has the handle.
	Host string
	// Address is empty if the host is down.
	Address string
	// Pending says that a client is creating the container now.
	Pending bool

	revision int64
}

// Locate looks a handle up.
func (s *Store) Locate(ctx context.Context, handle string) (Location, error) {
	found, _, err := s.read(ctx, get(handlesPrefix+handle))
	if err != nil || len(found[0]) == 0 {
		return Location{Handle: handle}, err
	}
	at := Location{Handle: handle, Host: found[0].text(), revision: found[0].revision()}
	if found, _, err = s.read(ctx, get(livePrefix+at.Host), get(pendingKey(at.Host, handle))); err != nil {
		return Location{}, err
	}
	live, err := decode[Live](found[0])
	at.Address, at.Pending = live.Address, len(found[1]) > 0
	return at, err
}

// Free unregisters a handle whose container is gone, unless it was claimed
// again since it was located.
func (s *Store) Free(ctx context.Context, at Location) error {
	_, err := s.commit(ctx, when(unchanged(handlesPrefix+at.Handle, at.revision)), unregister(at.Host, at.Handle)...)
	return err
}

// Placed returns the handles registered to a host.
func (s *Store) Placed(ctx context.Context, host string) ([]string, error) {
	found, _, err := s.read(ctx, getKeys(placedKey(host, "")))
	if err != nil {
		return nil, err
	}
	handles := make([]string, len(found[0]))
	for i, kv := range found[0] {
		_, handles[i] = splitKey(kv, placedPrefix)
	}
	return handles, nil
}

// ErrOutdated reports that a claim was decided on facts that no longer hold.
var ErrOutdated = errors.New("the fleet changed meanwhile")

// A Claim holds a handle and room on a host while a client creates the
// container. Settle, Release or Abandon must end it. If the client dies instead,
// the lease runs out and the host frees the handle or keeps it, as fits.
type Claim struct {
	store *Store
	lease *concurrency.Session
	at    Location
}

// Claim registers a free handle to a host that is up and not cordoned, or
// returns [ErrOutdated]. With exact, it also requires that the host's load is
// still as it was read, so that clients that chose together choose again.
func (s *Store) Claim(ctx context.Context, host Candidate, handle string, r Reservation, exact bool) (*Claim, error) {
	lease, err := s.newLease(ctx)
	if err != nil {
		return nil, err
	}
	conditions := when(absent(handlesPrefix+handle), present(livePrefix+host.Name), absent(cordonsPrefix+host.Name))
	if exact {
		conditions = append(conditions,
			unchanged(livePrefix+host.Name, host.liveAt), noneWrittenAfter(pendingKey(host.Name, ""), host.readAt))
	}
	reply, err := s.commit(ctx, conditions,
		append(register(host.Name, handle), put(pendingKey(host.Name, handle), r, clientv3.WithLease(lease.Lease())))...)
	if err == nil && reply.Succeeded {
		return &Claim{s, lease, Location{Handle: handle, Host: host.Name, revision: reply.Header.Revision}}, nil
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
	c.Release(ctx)
}
