package records

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
)

// leaseSeconds is how long a silent member still counts as up, and how long
// the reservation of a dead client lasts.
const leaseSeconds = 10

// ErrRefused reports that a server may not be a member. Trying again does not help.
var ErrRefused = errors.New("the fleet refuses this server")

// A JoinRequest describes a server that wants to be a member.
type JoinRequest struct {
	Name string
	Member
	// Remembered is what the server has recorded as finalized, if it has been a
	// member. It founds the fleet again when etcd has lost its data.
	Remembered compat.Features
	// Membership is the fleet as the server last saw it.
	Membership Membership
}

// RequireFeatures refuses a server that lacks one of the finalized features.
func RequireFeatures(supported, finalized compat.Features) error {
	missing := finalized.Minus(supported)
	if len(missing) == 0 {
		return nil
	}
	return fault.Advise(
		fmt.Errorf("%w: %w", ErrRefused, feature.Unsupported(missing, "the fleet has finalized it and this server lacks it")),
		"run a release that has it, and do not list it in server.disabled_features")
}

// A joinPlan is the transaction that makes a server a member, valid
// while what it was decided on stands.
type joinPlan struct {
	finalized compat.Features
	fleetID   string
	// awaited says that etcd does not know the containers of the server.
	awaited    bool
	conditions []clientv3.Cmp
	writes     []clientv3.Op
	// oldLease belongs to the member's previous run, if that has not run out.
	oldLease clientv3.LeaseID
}

// Check returns the error that [Store.Join] would return now. It writes nothing.
func (s *Store) Check(ctx context.Context, a JoinRequest) error {
	_, err := s.planJoin(ctx, a)
	return err
}

func (s *Store) planJoin(ctx context.Context, a JoinRequest) (joinPlan, error) {
	// This key comes first and alone: it says whether we can read the others.
	finalized, finalizedAt, err := s.finalized(ctx)
	if err != nil {
		return joinPlan{}, err
	}
	if err := RequireFeatures(a.Features, finalized); err != nil {
		return joinPlan{}, err
	}
	memberKey, liveKey := membersPrefix+a.Name, livePrefix+a.Name
	found, _, err := s.read(ctx, get(memberKey), get(liveKey),
		clientv3.OpGet(placedKey(a.Name, ""), clientv3.WithPrefix(), clientv3.WithLimit(1)), get(awaitedPrefix+a.Name), get(idKey))
	if err != nil {
		return joinPlan{}, err
	}
	member, live, placed, awaited, id := found[0], found[1], found[2], found[3], found[4]
	if err := a.mayTakeName(member, len(live) > 0, len(placed) > 0); err != nil {
		return joinPlan{}, err
	}

	next := joinPlan{
		finalized:  finalized,
		fleetID:    id.text(),
		awaited:    len(member) == 0 || len(awaitedHosts(awaited, member)) > 0,
		conditions: when(unchanged(featuresKey, finalizedAt), unchanged(memberKey, member.revision()), unchanged(idKey, id.revision())),
	}
	if len(id) == 0 {
		next.fleetID = rand.Text()
		next.writes = append(next.writes, clientv3.OpPut(idKey, next.fleetID))
	}
	if finalizedAt == 0 {
		if next.finalized = a.Remembered; len(a.Remembered) == 0 {
			next.finalized = a.Features
		}
		next.writes = append(next.writes, put(featuresKey, featureSet{next.finalized}))
	}
	// A plain restart writes no member record, so it does not wake the leader.
	if member.text() != encode(a.Member) {
		next.writes = append(next.writes, put(memberKey, a.Member))
	}
	if len(live) > 0 {
		next.oldLease = clientv3.LeaseID(live[0].Lease)
	}
	return next, nil
}

// mayTakeName lets a host move to a new address or a new depot, but not while
// it is up, and not away from its containers.
func (a JoinRequest) mayTakeName(found entries, up, hasContainers bool) error {
	holder, err := decode[Member](found)
	switch {
	case err != nil || len(found) == 0:
		return err
	case up && (holder.ID != a.ID || holder.Address != a.Address):
		return fault.Advise(fmt.Errorf("%w: the name %q belongs to the running server at %s", ErrRefused, a.Name, holder.Address),
			"give each server its own fleet.name")
	case hasContainers && holder.ID != a.ID:
		return fault.Advise(fmt.Errorf("%w: the name %q belongs to another depot, which has containers", ErrRefused, a.Name),
			"choose another fleet.name, or give them up with: wardenctl fleet remove "+a.Name)
	}
	return nil
}

// Join makes a a member, and shows it as up for as long as the session lasts.
// A fleet that does not exist yet starts with a's features, finalized. The
// session ends at the latest with the Store.
func (s *Store) Join(ctx context.Context, a JoinRequest, live Live) (*Session, error) {
	for {
		next, err := s.planJoin(ctx, a)
		if err != nil {
			return nil, err
		}
		// This comes before the join, so that no client finds a host to place a
		// container on and yet no sign of the hosts that are missing.
		if next.fleetID != a.Membership.FleetID {
			if err := s.restoreMembers(ctx, a); err != nil {
				return nil, err
			}
		}
		if next.awaited && live.Containers > 0 {
			next.writes = append(next.writes, clientv3.OpPut(awaitedPrefix+a.Name, ""))
		}
		lease, err := s.newLease(ctx)
		if err != nil {
			return nil, err
		}
		joined, err := s.try(ctx, next.conditions,
			append(next.writes, put(livePrefix+a.Name, live, clientv3.WithLease(lease.Lease())))...)
		if joined {
			// The previous run may still hold the lead.
			s.revoke(ctx, next.oldLease)
			return &Session{store: s, lease: lease, name: a.Name, fleetID: next.fleetID, awaited: next.awaited, published: encode(live), Finalized: next.finalized}, nil
		}
		lease.Orphan()
		if err != nil {
			return nil, err
		}
	}
}

// newLease returns a lease that is kept alive until it is orphaned.
func (s *Store) newLease(ctx context.Context) (*concurrency.Session, error) {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	granted, err := s.etcd.Grant(bounded, leaseSeconds)
	if err != nil {
		return nil, s.unavailable(ctx, err)
	}
	lease, err := concurrency.NewSession(s.etcd, concurrency.WithLease(granted.ID), concurrency.WithTTL(leaseSeconds))
	if err != nil {
		return nil, s.unavailable(ctx, err)
	}
	return lease, nil
}

// revoke ends a lease early. If that fails, the lease runs out.
func (s *Store) revoke(ctx context.Context, lease clientv3.LeaseID) {
	if lease == clientv3.NoLease {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, _ = s.etcd.Revoke(ctx, lease)
}
