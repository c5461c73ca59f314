package records

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/warden/warden/compat"
)

// publishInterval spaces the leader's reads of all members when many join at once.
const publishInterval = 200 * time.Millisecond

// A Session is a member's time under one lease.
type Session struct {
	// Finalized is what the fleet required when the member joined.
	Finalized compat.Features

	store   *Store
	lease   *concurrency.Session
	name    string
	fleetID string
	// Only Report uses the fields below. published is the Live record as last
	// written, and awaited is set until the member's containers are registered.
	published string
	awaited   bool
}

// Done is closed when the lease is lost, after which the member must join again.
func (s *Session) Done() <-chan struct{} { return s.lease.Done() }

// Leave shows the member as down and gives up its place in the election.
func (s *Session) Leave(ctx context.Context) {
	s.lease.Orphan()
	s.store.revoke(ctx, s.lease.Lease())
}

// Lead stands for election, calls elected on winning, and then publishes the
// members' common features until ctx ends or something fails. Calling it again
// keeps the member's place. It may not return until the Store is closed.
func (s *Session) Lead(ctx context.Context, elected func()) error {
	election := concurrency.NewElection(s.lease, leaderKey)
	if err := election.Campaign(ctx, s.name); err != nil {
		return s.store.unavailable(ctx, err)
	}
	elected()

	leading := clientv3.Compare(clientv3.CreateRevision(election.Key()), "=", election.Rev())
	return s.store.watchMembers(ctx, func() (time.Duration, error) {
		return publishInterval, s.store.publishCommon(ctx, leading)
	})
}

// watchMembers calls changed at once and after each change to a member's record,
// until ctx ends or either fails. The changes that come during the pause that it
// returns count as one.
func (s *Store) watchMembers(ctx context.Context, changed func() (pause time.Duration, err error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() { ended <- s.watch(ctx, membersPrefix, signal(pending), clientv3.WithPrefix()) }()
	for {
		select {
		case err := <-ended:
			return err
		case <-pending:
		}
		pause, err := changed()
		if err != nil {
			return err
		}
		select {
		case err := <-ended:
			return err
		case <-time.After(pause):
		}
	}
}

// FollowReservations signals on changed, which must be buffered, now and
// whenever a reservation on this member ends, until ctx ends or etcd fails.
func (s *Session) FollowReservations(ctx context.Context, changed chan<- struct{}) error {
	return s.store.watch(ctx, pendingKey(s.name, ""), signal(changed), clientv3.WithPrefix(), clientv3.WithFilterPut())
}

// Signal sends on a buffered channel unless a signal is waiting there already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func signal(c chan<- struct{}) func() error {
	return func() error {
		Signal(c)
		return nil
	}
}
