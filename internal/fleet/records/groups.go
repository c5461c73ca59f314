package records

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func groupedKey(host, group string) string { return groupedPrefix + host + "/" + group }

// A group's two keys are always written and deleted together.
func registerGroup(host, group string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpPut(groupsPrefix+group, host), clientv3.OpPut(groupedKey(host, group), "")}
}

func unregisterGroup(host, group string) []clientv3.Op {
	return []clientv3.Op{clientv3.OpDelete(groupsPrefix + group), clientv3.OpDelete(groupedKey(host, group))}
}

// Homes has the host of each group that has members. A group keeps its host while
// that is down.
type Homes map[string]string

// Homes looks groups up. Rather than call one new while etcd is missing some
// member's groups, it returns [ErrAwaited].
func (s *Store) Homes(ctx context.Context, groups []string) (Homes, error) {
	if len(groups) == 0 {
		return Homes{}, nil
	}
	var gets []clientv3.Op
	for _, group := range groups {
		gets = append(gets, get(groupsPrefix+group))
	}
	found, awaited, err := s.readWithAwaited(ctx, gets...)
	if err != nil {
		return nil, err
	}
	homes := Homes{}
	for i, group := range groups {
		if host := found[i].text(); host != "" {
			homes[group] = host
		} else if len(awaited) > 0 {
			return nil, Awaiting(awaited[0])
		}
	}
	return homes, nil
}

// claimGroups returns what makes host the home of groups, provided that their
// homes are still as they were read. Writing a known group again keeps its host
// from freeing it on the strength of an earlier read.
func claimGroups(host string, groups []string, homes Homes) (conditions []clientv3.Cmp, writes []clientv3.Op, founded []string) {
	for _, group := range groups {
		if homes[group] == "" {
			conditions, founded = append(conditions, absent(groupsPrefix+group)), append(founded, group)
		} else {
			conditions = append(conditions, clientv3.Compare(clientv3.Value(groupsPrefix+group), "=", host))
		}
		writes = append(writes, registerGroup(host, group)...)
	}
	return conditions, writes, founded
}

// freeGroup unregisters a group unless it was claimed after revision.
func freeGroup(host, group string, revision int64) clientv3.Op {
	return clientv3.OpTxn(when(unchanged(groupedKey(host, group), revision)), unregisterGroup(host, group), nil)
}

// groupWrites makes the registered groups of a host those that it holds or that a
// reservation names. A group that another host has stays that host's.
func groupWrites(host string, held []string, registered, pending entries) (writes []clientv3.Op, err error) {
	reservations, err := decodeAll[Reservation](pending, pendingPrefix)
	if err != nil {
		return nil, err
	}
	unwanted := byHandle(registered, groupedPrefix)
	for _, group := range slices.Compact(slices.Sorted(slices.Values(held))) {
		if unwanted[group] == 0 {
			writes = append(writes, clientv3.OpTxn(when(absent(groupsPrefix+group)), registerGroup(host, group), nil))
		}
		delete(unwanted, group)
	}
	for _, r := range reservations {
		for _, group := range r.Groups {
			delete(unwanted, group)
		}
	}
	for group, revision := range unwanted {
		writes = append(writes, freeGroup(host, group, revision))
	}
	return writes, nil
}

// freeGroups unregisters all groups of a host, for as long as it is down.
func (s *Store) freeGroups(ctx context.Context, host string) error {
	found, _, err := s.read(ctx, getKeys(groupedKey(host, "")))
	if err != nil {
		return err
	}
	writes, err := groupWrites(host, nil, found[0], nil)
	for batch := range slices.Chunk(writes, nestedBatch) {
		if _, err := s.commit(ctx, when(absent(livePrefix+host)), batch...); err != nil {
			return err
		}
	}
	return err
}
