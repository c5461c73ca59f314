package records

import (
	"context"
	"maps"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
)

// ErrNoMembers reports that etcd holds no fleet, as after it has lost its data.
var ErrNoMembers = fault.Unavailable.New("the fleet has no members", "start a wardend whose fleet section names this etcd")

// finalized returns the fleet's required features and when they were written,
// which is 0 for a fleet that does not exist yet.
func (s *Store) finalized(ctx context.Context) (compat.Features, int64, error) {
	found, _, err := s.read(ctx, get(featuresKey))
	if err != nil {
		return nil, 0, err
	}
	set, err := decode[featureSet](found[0])
	return set.Features, found[0].revision(), err
}

// FollowFinalized calls adopt with the finalized features, now and whenever
// they change, until ctx ends or something fails.
func (s *Store) FollowFinalized(ctx context.Context, adopt func(compat.Features) error) error {
	return s.watch(ctx, featuresKey, func() error {
		features, _, err := s.finalized(ctx)
		if err != nil {
			return err
		}
		return adopt(features)
	})
}

// intersection returns the features that every member has, up or down.
func intersection(found entries) (compat.Features, error) {
	members, err := decodeAll[Member](found, membersPrefix)
	if err != nil {
		return nil, err
	}
	var common compat.Features
	first := true
	for member := range maps.Values(members) {
		if first {
			common, first = member.Features, false
		}
		common = common.Intersect(member.Features)
	}
	return common, nil
}

// Finalize makes the features that all members have required, for good. It
// returns all that are required now, and those that it added.
//
// The write holds only if no member record was written since they were read,
// and a join holds only if the required features were not: whichever comes
// second starts over and sees the other.
func (s *Store) Finalize(ctx context.Context) (all, added compat.Features, err error) {
	for {
		found, revision, err := s.read(ctx, get(featuresKey), getAll(membersPrefix))
		if err != nil {
			return nil, nil, err
		}
		if len(found[1]) == 0 {
			return nil, nil, ErrNoMembers
		}
		before, err := decode[featureSet](found[0])
		if err != nil {
			return nil, nil, err
		}
		common, err := intersection(found[1])
		if err != nil {
			return nil, nil, err
		}
		all, added = before.Features.Union(common), common.Minus(before.Features)
		if len(added) == 0 {
			return all, added, nil
		}
		done, err := s.try(ctx,
			when(unchanged(featuresKey, found[0].revision()), noneWrittenAfter(membersPrefix, revision)),
			put(featuresKey, featureSet{all}))
		if err != nil {
			return nil, nil, err
		}
		if done {
			return all, added, nil
		}
	}
}

// publishCommon stores the members' intersection, if it changed and while
// leading holds.
func (s *Store) publishCommon(ctx context.Context, leading clientv3.Cmp) error {
	found, _, err := s.read(ctx, get(commonKey), getAll(membersPrefix))
	if err != nil {
		return err
	}
	common, err := intersection(found[1])
	if err != nil || found[0].text() == encode(featureSet{common}) {
		return err
	}
	_, err = s.commit(ctx, when(leading), put(commonKey, featureSet{common}))
	return err
}
