package records

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// nestedBatch is how many nested transactions go in one. etcd gives the nested
// ones only what the outer one leaves of maxOps.
const nestedBatch = maxOps - 8

// ErrLeaseLost reports that the fleet no longer sees the member as up.
var ErrLeaseLost = errors.New("the lease has run out")

// Report makes etcd agree with the member: it registers containers that were
// made on the local socket, frees the handles of those that are gone, and
// publishes the load and the groups. It returns the handles that it could not register because
// another host has them. Calls must not overlap.
//
// observe is called after etcd was read, so a container whose reservation was
// already gone by then is either among its handles or was not made.
func (s *Session) Report(ctx context.Context, observe func() (handles, groups []string, load Live)) (contested []string, err error) {
	found, _, err := s.store.read(ctx, getKeys(placedKey(s.name, "")), getAll(pendingKey(s.name, "")), getKeys(groupedKey(s.name, "")))
	if err != nil {
		return nil, err
	}
	placed, pending := byHandle(found[0], placedPrefix), byHandle(found[1], pendingPrefix)
	handles, groups, load := observe()
	regrouped, err := groupWrites(s.name, groups, found[2], found[1])
	if err != nil {
		return nil, err
	}

	var unregistered []string
	var settled []clientv3.Op
	for _, handle := range handles {
		if _, ok := placed[handle]; !ok {
			unregistered = append(unregistered, handle)
		}
		if revision, ok := pending[handle]; ok {
			key := pendingKey(s.name, handle)
			settled = append(settled, clientv3.OpTxn(when(unchanged(key, revision)), []clientv3.Op{clientv3.OpDelete(key)}, nil))
		}
		delete(placed, handle)
	}
	maps.DeleteFunc(placed, func(handle string, _ int64) bool { return pending[handle] != 0 })

	// The load goes in the same transaction as the end of the reservations that
	// it replaces, so placement counts each container exactly once.
	var writes []clientv3.Op
	published := encode(load)
	if published != s.published {
		writes = append(writes, clientv3.OpPut(livePrefix+s.name, published, clientv3.WithLease(s.lease.Lease())))
	}
	writes = slices.Concat(writes, settled, regrouped)
	for handle, revision := range placed {
		writes = append(writes, clientv3.OpTxn(when(unchanged(placedKey(s.name, handle), revision)), unregister(s.name, handle), nil))
	}
	s.published = "" // unknown, should the write fail
	if _, err := s.write(ctx, writes); err != nil {
		return nil, err
	}
	s.published = published
	if contested, err = s.registerAll(ctx, unregistered); err == nil && s.awaited {
		_, err = s.write(ctx, []clientv3.Op{clientv3.OpDelete(awaitedPrefix + s.name)})
		s.awaited = err != nil
	}
	return contested, err
}

func (s *Session) registerAll(ctx context.Context, handles []string) (contested []string, err error) {
	var writes []clientv3.Op
	for _, handle := range handles {
		// A client may have claimed the handle for this host since the read.
		ours := clientv3.OpTxn(when(present(placedKey(s.name, handle))), nil, nil)
		writes = append(writes, clientv3.OpTxn(when(absent(handlesPrefix+handle)), register(s.name, handle), []clientv3.Op{ours}))
	}
	replies, err := s.write(ctx, writes)
	for i, reply := range replies {
		if txn := reply.GetResponseTxn(); !txn.Succeeded && !txn.Responses[0].GetResponseTxn().Succeeded {
			contested = append(contested, handles[i])
		}
	}
	return contested, err
}

// write runs ops in batches, each only while the member is up under this lease:
// a member that was removed meanwhile must not bring its records back.
func (s *Session) write(ctx context.Context, ops []clientv3.Op) (replies []*etcdserverpb.ResponseOp, err error) {
	up := when(clientv3.Compare(clientv3.LeaseValue(livePrefix+s.name), "=", s.lease.Lease()))
	for batch := range slices.Chunk(ops, nestedBatch) {
		reply, err := s.store.commit(ctx, up, batch...)
		if err != nil {
			return nil, err
		}
		if !reply.Succeeded {
			s.lease.Orphan()
			return nil, ErrLeaseLost
		}
		replies = append(replies, reply.Responses...)
	}
	return replies, nil
}

// byHandle returns the revision of each placed or pending key.
func byHandle(found entries, prefix string) map[string]int64 {
	revisions := make(map[string]int64, len(found))
	for _, kv := range found {
		_, handle := splitKey(kv, prefix)
		revisions[handle] = kv.ModRevision
	}
	return revisions
}
