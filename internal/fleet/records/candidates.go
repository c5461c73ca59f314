package records

import (
	"context"
	"math"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A Candidate is a host that is up, with its reservations added to its load.
type Candidate struct {
	Name string
	Live
	Cordoned bool

	liveAt, readAt int64
}

// Candidates returns all hosts that are up, by name.
func (s *Store) Candidates(ctx context.Context) ([]Candidate, error) {
	all, err := s.readSpans(ctx, []span{{}})
	return slices.Concat(all...), err
}

// Named returns those of the named hosts that are up.
func (s *Store) Named(ctx context.Context, names ...string) (hosts []Candidate, err error) {
	for batch := range slices.Chunk(names, maxOps/3) {
		var gets []clientv3.Op
		for _, name := range batch {
			gets = append(gets, get(livePrefix+name), get(cordonsPrefix+name), getAll(pendingKey(name, "")))
		}
		found, err := s.readCandidates(ctx, gets)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, slices.Concat(found...)...)
	}
	return hosts, nil
}

// readSpans returns the hosts of each span that are up.
func (s *Store) readSpans(ctx context.Context, spans []span) ([][]Candidate, error) {
	var gets []clientv3.Op
	for _, names := range spans {
		gets = append(gets, names.get(livePrefix), names.get(cordonsPrefix), names.withSuffixes().get(pendingPrefix))
	}
	return s.readCandidates(ctx, gets)
}

// withSuffixes widens a span to the keys that are one of its names, a slash and more.
// Of a name's characters only the dash and the dot sort before the slash, so
// "a/x" comes after "a-1", although "a" comes before it.
func (s span) withSuffixes() span {
	for i := range len(s.to) {
		if name := s.to[:i]; s.to[i] < '/' && name != "" && name >= s.from {
			return span{s.from, clientv3.GetPrefixRangeEnd(name + "/")}
		}
	}
	return s
}

// readCandidates takes gets in threes: of live records, of cordons and of reservations.
func (s *Store) readCandidates(ctx context.Context, gets []clientv3.Op) (hosts [][]Candidate, err error) {
	found, revision, err := s.read(ctx, gets...)
	if err != nil {
		return nil, err
	}
	for three := range slices.Chunk(found, 3) {
		some, err := decodeCandidates(three[0], three[1], three[2], revision)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, some)
	}
	return hosts, nil
}

func decodeCandidates(lives, cordons, pending entries, revision int64) ([]Candidate, error) {
	cordoned := names(cordons, cordonsPrefix)
	hosts := make([]Candidate, len(lives))
	byName := map[string]*Candidate{}
	for i, kv := range lives {
		name := strings.TrimPrefix(string(kv.Key), livePrefix)
		live, err := decode[Live](lives[i:])
		if err != nil {
			return nil, err
		}
		hosts[i] = Candidate{name, live, cordoned[name], kv.ModRevision, revision}
		byName[name] = &hosts[i]
	}
	reservations, err := decodeAll[Reservation](pending, pendingPrefix)
	for key, r := range reservations {
		name, _, _ := strings.Cut(key, "/")
		if host := byName[name]; host != nil {
			host.Containers++
			host.MemoryReservedBytes += min(r.MemoryBytes, math.MaxUint64-host.MemoryReservedBytes)
		}
	}
	return hosts, err
}
