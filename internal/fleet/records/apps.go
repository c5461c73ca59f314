package records

import (
	"context"
	"maps"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warden/warden/compat"
)

// Finalized returns the features that the fleet requires.
func (s *Store) Finalized(ctx context.Context) (compat.Features, error) {
	features, revision, err := s.finalized(ctx)
	if err == nil && revision == 0 {
		err = ErrNoMembers
	}
	return features, err
}

// App returns an app's record, which this package does not look into, or "".
func (s *Store) App(ctx context.Context, name string) (string, error) {
	found, _, err := s.read(ctx, get(appsPrefix+name))
	if err != nil {
		return "", err
	}
	return found[0].text(), nil
}

// Apps returns when each app's record was last written, by the app's name.
func (s *Store) Apps(ctx context.Context) (map[string]int64, error) {
	found, _, err := s.read(ctx, getKeys(appsPrefix))
	if err != nil {
		return nil, err
	}
	revisions := make(map[string]int64, len(found[0]))
	for _, kv := range found[0] {
		revisions[strings.TrimPrefix(string(kv.Key), appsPrefix)] = kv.ModRevision
	}
	return revisions, nil
}

// Save replaces the app's record.
func (l *Lock) Save(ctx context.Context, record string) error {
	return l.write(ctx, clientv3.OpPut(appsPrefix+l.app, record))
}

// Delete deletes the app's record.
func (l *Lock) Delete(ctx context.Context) error {
	return l.write(ctx, clientv3.OpDelete(appsPrefix+l.app))
}

// An Attendance says which members are missing.
type Attendance struct {
	Members int
	// Down are the members without a lease, by name, and Cordoned those of them that are cordoned.
	Down, Cordoned []string
	// Awaited says that etcd does not know the containers of some member.
	Awaited bool
}

// Attendance reads the members' names only if some are missing.
func (s *Store) Attendance(ctx context.Context) (Attendance, error) {
	reply, err := s.commit(ctx, nil, count(membersPrefix), count(livePrefix), count(awaitedPrefix))
	if err != nil {
		return Attendance{}, err
	}
	counted := func(i int) int { return int(reply.Responses[i].GetResponseRange().Count) }
	if counted(0) == counted(1) && counted(2) == 0 {
		return Attendance{Members: counted(0)}, nil
	}
	found, _, err := s.read(ctx, getKeys(membersPrefix), getKeys(livePrefix), getKeys(cordonsPrefix), getKeys(awaitedPrefix))
	if err != nil {
		return Attendance{}, err
	}
	up, cordoned := names(found[1], livePrefix), names(found[2], cordonsPrefix)
	a := Attendance{Members: len(found[0]), Awaited: len(awaitedHosts(found[3], found[0])) > 0}
	for _, name := range slices.Sorted(maps.Keys(names(found[0], membersPrefix))) {
		if up[name] {
			continue
		}
		if a.Down = append(a.Down, name); cordoned[name] {
			a.Cordoned = append(a.Cordoned, name)
		}
	}
	return a, nil
}
