package records

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
)

func names(found entries, prefix string) map[string]bool {
	set := map[string]bool{}
	for _, kv := range found {
		set[strings.TrimPrefix(string(kv.Key), prefix)] = true
	}
	return set
}

// A Host is all that the fleet knows of a member.
type Host struct {
	Name string
	Member
	// Live is nil while the host is down.
	Live     *Live
	Cordoned bool
	// Awaited says that the host has yet to register its containers.
	Awaited bool
}

// A Roster is the fleet at one revision.
type Roster struct {
	Hosts []Host // by name
	// Leader is empty while no member is up.
	Leader string
	// Finalized is required of members. Common is what the leader last published.
	Finalized, Common compat.Features
}

// Roster reads all members. Its cost does not depend on their containers.
func (s *Store) Roster(ctx context.Context) (Roster, error) {
	found, _, err := s.read(ctx, getAll(membersPrefix), getAll(livePrefix), getKeys(cordonsPrefix),
		get(featuresKey), get(commonKey), clientv3.OpGet(leaderKey+"/", clientv3.WithFirstCreate()...), getKeys(awaitedPrefix))
	if err != nil {
		return Roster{}, err
	}
	members, err1 := decodeAll[Member](found[0], membersPrefix)
	lives, err2 := decodeAll[Live](found[1], livePrefix)
	finalized, err3 := decode[featureSet](found[3])
	common, err4 := decode[featureSet](found[4])
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return Roster{}, err
	}
	cordoned, awaited := names(found[2], cordonsPrefix), awaitedHosts(found[6], found[0])
	roster := Roster{Leader: found[5].text(), Finalized: finalized.Features, Common: common.Features}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		host := Host{Name: name, Member: members[name], Cordoned: cordoned[name], Awaited: slices.Contains(awaited, name)}
		if live, up := lives[name]; up {
			host.Live = &live
		}
		roster.Hosts = append(roster.Hosts, host)
	}
	return roster, nil
}

// CountPlaced returns how many handles are registered to each of the hosts.
func (s *Store) CountPlaced(ctx context.Context, hosts []Host) (counts []int, err error) {
	for batch := range slices.Chunk(hosts, maxOps) {
		var gets []clientv3.Op
		for _, host := range batch {
			gets = append(gets, count(placedKey(host.Name, "")))
		}
		reply, err := s.commit(ctx, nil, gets...)
		if err != nil {
			return nil, err
		}
		for _, r := range reply.Responses {
			counts = append(counts, int(r.GetResponseRange().Count))
		}
	}
	return counts, nil
}

func errNoSuchHost(name string) error {
	return fault.NotFound.New(fmt.Sprintf("the fleet has no host %q", name), "see its hosts with: wardenctl fleet status")
}

// Cordon stops or resumes placement on a member.
func (s *Store) Cordon(ctx context.Context, name string, cordoned bool) error {
	op := clientv3.OpDelete(cordonsPrefix + name)
	if cordoned {
		op = clientv3.OpPut(cordonsPrefix+name, "")
	}
	done, err := s.try(ctx, when(present(membersPrefix+name)), op)
	if err == nil && !done {
		return errNoSuchHost(name)
	}
	return err
}

// Remove forgets a member that is down, and frees its handles and groups. The member's
// record goes last, so an interrupted call can be repeated.
func (s *Store) Remove(ctx context.Context, name string) error {
	memberKey, liveKey, placed := membersPrefix+name, livePrefix+name, placedKey(name, "")
	for {
		found, revision, err := s.read(ctx, get(memberKey), get(liveKey),
			clientv3.OpGet(placed, clientv3.WithPrefix(), clientv3.WithLimit(maxOps/2-1)))
		switch {
		case err != nil:
			return err
		case len(found[0]) == 0:
			return errNoSuchHost(name)
		case len(found[1]) > 0:
			return fault.WrongState.New(fmt.Sprintf("host %q is up", name),
				fmt.Sprintf("stop its wardend first; one that died counts as up for %d seconds", leaseSeconds))
		}
		conditions := when(absent(liveKey), noneWrittenAfter(placed, revision))
		var deletes []clientv3.Op
		for handle, written := range byHandle(found[2], placedPrefix) {
			conditions = append(conditions, unchanged(placedKey(name, handle), written))
			deletes = append(deletes, unregister(name, handle)...)
		}
		last := len(deletes) == 0
		if last {
			if err := s.freeGroups(ctx, name); err != nil {
				return err
			}
			deletes = []clientv3.Op{clientv3.OpDelete(memberKey), clientv3.OpDelete(cordonsPrefix + name), clientv3.OpDelete(awaitedPrefix + name)}
		}
		if done, err := s.try(ctx, conditions, deletes...); err != nil || done && last {
			return err
		}
	}
}
