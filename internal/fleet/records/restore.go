package records

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warden/warden/internal/fault"
)

// pausePerMember spaces a member's reads of the list of members, so that all of
// them together read it at most a hundred times a second.
const pausePerMember = 10 * time.Millisecond

// ErrAwaited reports that etcd does not know the containers of some member, so
// a handle that is not registered may still be in use.
var ErrAwaited = fault.Unavailable.Errorf("the fleet's list of containers is incomplete")

// A Membership is who is in a fleet. Each member keeps a copy on its disk, in
// case etcd loses its data.
type Membership struct {
	// FleetID is random. It changes only when etcd has lost it.
	FleetID string   `json:"fleet_id,omitempty"`
	Members []string `json:"members,omitempty"`
}

// FollowMembership calls remember now and after each change of the members,
// until ctx ends or either fails.
func (s *Session) FollowMembership(ctx context.Context, remember func(Membership) error) error {
	return s.store.watchMembers(ctx, func() (time.Duration, error) {
		found, _, err := s.store.read(ctx, get(idKey), getKeys(membersPrefix))
		if err != nil {
			return 0, err
		}
		// The list of an etcd that has lost its data must not replace the good one.
		if found[0].text() != s.fleetID {
			s.lease.Orphan()
			return 0, ErrLeaseLost
		}
		members := slices.Sorted(maps.Keys(names(found[1], membersPrefix)))
		return time.Duration(len(members)) * pausePerMember, remember(Membership{s.fleetID, members})
	})
}

// restoreMembers records the other members that a joining server remembers and etcd
// has lost. They are down and awaited until they join or are removed.
func (s *Store) restoreMembers(ctx context.Context, a JoinRequest) error {
	var writes []clientv3.Op
	for _, name := range a.Membership.Members {
		if name != a.Name {
			writes = append(writes, clientv3.OpTxn(when(absent(membersPrefix+name)),
				[]clientv3.Op{put(membersPrefix+name, Member{Features: a.Remembered}), clientv3.OpPut(awaitedPrefix+name, "")}, nil))
		}
	}
	for batch := range slices.Chunk(writes, nestedBatch) {
		if _, err := s.commit(ctx, nil, batch...); err != nil {
			return err
		}
	}
	return nil
}

// awaitedHosts returns the members that have yet to register their containers.
// A release that does not know the awaited key never deletes it, but it does
// write its member record on joining. So a key that is older than that is void.
func awaitedHosts(awaited, members entries) (hosts []string) {
	since := map[string]int64{}
	for _, kv := range awaited {
		since[strings.TrimPrefix(string(kv.Key), awaitedPrefix)] = kv.ModRevision
	}
	for _, kv := range members {
		if name := strings.TrimPrefix(string(kv.Key), membersPrefix); since[name] >= kv.ModRevision {
			hosts = append(hosts, name)
		}
	}
	return hosts
}

// readWithAwaited is read that also returns the awaited hosts. It reads the list
// of members only if some host may be one.
func (s *Store) readWithAwaited(ctx context.Context, gets ...clientv3.Op) (found []entries, awaited []string, err error) {
	n := len(gets)
	gets = append(slices.Clip(gets), getKeys(awaitedPrefix))
	if found, _, err = s.read(ctx, gets...); err != nil || len(found[n]) == 0 {
		return found, nil, err
	}
	if found, _, err = s.read(ctx, append(gets, getKeys(membersPrefix))...); err != nil {
		return nil, nil, err
	}
	return found, awaitedHosts(found[n], found[n+1]), nil
}

// Awaiting returns the [ErrAwaited] that names a host.
func Awaiting(host string) error {
	return fault.Advise(fmt.Errorf("%w: host %q has yet to register its own", ErrAwaited, host),
		"after etcd has lost its data, start every host, or give this one up with: wardenctl fleet remove "+host)
}
