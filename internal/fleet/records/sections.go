package records

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// etcd cannot return random keys, so clients divide the hosts' names into
// sections, and a placement reads two of those. The sections are ranges that
// cover all possible names. So a host that joins is in one at once, whatever its
// release, and sections that are out of date are only uneven.
const (
	sectionSize = 8
	// smallFleet is the most hosts that are all read for each placement.
	smallFleet = 4 * sectionSize
)

// A span is the names from one up to another, which is not included. An empty
// name stands for the start or the end of all names.
type span struct{ from, to string }

// get reads the keys that are prefix and a name of the span.
func (s span) get(prefix string) clientv3.Op {
	if s.to == "" {
		return clientv3.OpGet(prefix+s.from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)))
	}
	return clientv3.OpGet(prefix+s.from, clientv3.WithRange(prefix+s.to))
}

func sectionKey(i int) string { return sectionsKey + "/" + strconv.Itoa(i) }

// Sample returns about 16 of the hosts that are up, at a cost that does not depend
// on how many there are. whole says that it returns them all instead, as it does
// in a small fleet, and when it has to divide a large one anew.
func (s *Store) Sample(ctx context.Context) (hosts []Candidate, whole bool, err error) {
	spans, err := s.pickSections(ctx)
	if err != nil {
		return nil, false, err
	}
	if len(spans) > 0 {
		sections, err := s.readSpans(ctx, spans)
		if err != nil {
			return nil, false, err
		}
		if !slices.ContainsFunc(sections, isUneven) {
			return slices.Concat(sections...), false, nil
		}
	}
	if hosts, err = s.Candidates(ctx); err == nil && (len(spans) > 0 || len(hosts) > smallFleet) {
		err = s.divide(ctx, hosts)
	}
	return hosts, true, err
}

func isUneven(section []Candidate) bool {
	return len(section) < sectionSize/2 || len(section) > 2*sectionSize
}

// pickSections returns two sections at random, or none if the fleet is not divided.
func (s *Store) pickSections(ctx context.Context) ([]span, error) {
	found, _, err := s.read(ctx, get(sectionsKey))
	if err != nil {
		return nil, err
	}
	count, _ := strconv.Atoi(found[0].text()) // anything else is as good as no key
	if count < 2 {
		return nil, nil
	}
	i := rand.N(count)
	j := (i + 1 + rand.N(count-1)) % count
	if found, _, err = s.read(ctx, get(sectionKey(i)), get(sectionKey(i+1)), get(sectionKey(j)), get(sectionKey(j+1))); err != nil {
		return nil, err
	}
	return []span{{found[0].text(), found[1].text()}, {found[2].text(), found[3].text()}}, nil
}

// divide replaces the sections. A reader that comes between two of its writes
// finds uneven ones at worst.
func (s *Store) divide(ctx context.Context, hosts []Candidate) error {
	if _, err := s.commit(ctx, nil, clientv3.OpDelete(sectionsKey, clientv3.WithPrefix())); err != nil || len(hosts) <= smallFleet {
		return err
	}
	count := len(hosts) / sectionSize
	var writes []clientv3.Op
	for i := 1; i < count; i++ {
		writes = append(writes, clientv3.OpPut(sectionKey(i), hosts[i*len(hosts)/count].Name))
	}
	for batch := range slices.Chunk(append(writes, clientv3.OpPut(sectionsKey, strconv.Itoa(count))), maxOps) {
		if _, err := s.commit(ctx, nil, batch...); err != nil {
			return err
		}
	}
	return nil
}
