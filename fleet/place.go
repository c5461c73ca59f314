package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/internal/net/hostname"
	"github.com/warden/warden/proto"
)

const (
	// exactClaims is how often a client chooses again because others chose the
	// same host at the same time. After that a good host will do.
	exactClaims = 4
	maxClaims   = 16
	// maxSamples is how many samples a placement takes before it reads all hosts.
	maxSamples = 3
)

// A search is what a container asks of a host.
type search struct {
	need     records.Reservation
	siblings spread
	bound    affinity
	// failed are the hosts that have refused the container.
	failed []string
}

// place chooses a host and claims the request's handle for it. named says that
// the caller chose the handle, so that another container may have it.
func (c *Client) place(ctx context.Context, request *proto.CreateRequest, named bool, s search) (Host, *records.Claim, error) {
	select {
	case c.placing <- struct{}{}:
		defer func() { <-c.placing }()
	case <-ctx.Done():
		return Host{}, nil, ctx.Err()
	}
	groups, err := hostname.ParseGroups(request.GetGroups())
	if err != nil {
		return Host{}, nil, err
	}
	s.need = records.Reservation{MemoryBytes: request.GetLimits().GetMemoryBytes(), Groups: groups}
	for attempt := range maxClaims {
		homes, err := c.store.Homes(ctx, groups)
		if err != nil {
			return Host{}, nil, err
		}
		best, err := s.run(ctx, c.store, homes)
		if err != nil {
			return Host{}, nil, err
		}
		claim, err := c.store.Claim(ctx, best, request.GetHandle(), s.need, homes, attempt < exactClaims)
		if err == nil {
			s.siblings[best.Name]++
			return c.host(best.Name, best.Address), claim, nil
		}
		if !errors.Is(err, records.ErrOutdated) {
			return Host{}, nil, err
		}
		if named {
			if err := c.requireFree(ctx, request.GetHandle()); err != nil {
				return Host{}, nil, err
			}
		}
	}
	return Host{}, nil, fmt.Errorf("gave up placing the container after %d attempts: %w", maxClaims, records.ErrOutdated)
}

// A hostReader is the part of [records.Store] that a search reads.
type hostReader interface {
	Sample(context.Context) (hosts []records.Candidate, whole bool, err error)
	Named(context.Context, ...string) ([]records.Candidate, error)
	Candidates(context.Context) ([]records.Candidate, error)
}

// run reads as few hosts as will give a good one. It reads them all before it
// overcommits a host or refuses.
func (s search) run(ctx context.Context, store hostReader, homes records.Homes) (records.Candidate, error) {
	among := func(hosts []records.Candidate, err error) (records.Candidate, error) {
		if err != nil {
			return records.Candidate{}, err
		}
		return s.bestOf(hosts, homes)
	}
	// A new volume goes by its hash even so.
	if near := s.bound.near; near != "" && (len(s.bound.volumes) == 0 || s.bound.hosts != nil) {
		if best, err := among(store.Named(ctx, near)); err == nil {
			return best, nil
		}
	}
	if names := slices.AppendSeq(s.bound.names(), maps.Values(homes)); len(names) > 0 {
		return among(store.Named(ctx, slices.Compact(slices.Sorted(slices.Values(names)))...))
	}
	if len(s.bound.volumes) > 0 {
		return among(store.Candidates(ctx)) // All clients must pick the same host for a new volume.
	}
	var seen []records.Candidate
	for n := 1; n <= maxSamples; n++ {
		sample, whole, err := store.Sample(ctx)
		if whole || err != nil {
			return among(sample, err)
		}
		seen = append(seen, sample...)
		best, err := s.bestOf(seen, homes)
		if err == nil && room(best, s.need) >= 1 && (s.siblings[best.Name] == 0 || n == maxSamples) {
			return best, nil
		}
	}
	return among(store.Candidates(ctx))
}

func (s search) bestOf(up []records.Candidate, homes records.Homes) (records.Candidate, error) {
	hosts := slices.DeleteFunc(slices.Clone(up), func(h records.Candidate) bool { return slices.Contains(s.failed, h.Name) })
	hosts, err := withGroups(hosts, homes)
	if err == nil {
		hosts, err = s.bound.narrow(hosts)
	}
	if err != nil {
		return records.Candidate{}, err
	}
	return choose(hosts, s.need, s.siblings)
}
