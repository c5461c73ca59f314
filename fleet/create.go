package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

const (
	// maxHostsTried bounds how many hosts may fail one request.
	maxHostsTried = 3
	// exactClaims is how often a client chooses again because others chose the
	// same host at the same time. After that a good host will do.
	exactClaims = 4
	maxClaims   = 16
	// maxHandle is the servers' limit, applied before a handle becomes a key.
	maxHandle = 1024
)

// Create makes a container on the host with the most room, among those that are
// up and not cordoned. Its handle, which the client makes up if the request has
// none, is unique in the fleet. Paths in the request are the host's.
//
// If the connection breaks or ctx ends, the container may exist all the same.
// It is then listed like any other.
func (c *Client) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return c.create(ctx, request, group{})
}

// Spread returns a [Client.Create] for containers that should not fail
// together, such as the instances of an app. Each goes to a host that has the
// fewest of them, as long as it has room. The function is safe for concurrent use.
func (c *Client) Spread() func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error) {
	siblings := group{}
	return func(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
		return c.create(ctx, request, siblings)
	}
}

func (c *Client) create(ctx context.Context, request *proto.CreateRequest, siblings group) (*proto.CreateResponse, error) {
	switch handle := request.GetHandle(); {
	case len(handle) > maxHandle:
		return nil, &client.Error{Message: fmt.Sprintf("the handle has %d bytes and the limit is %d", len(handle), maxHandle)}
	case handle == "":
		named := &proto.CreateRequest{}
		protobuf.Merge(named, request)
		named.Handle, request = new(newHandle()), named
	default:
		if err := c.vacate(ctx, handle); err != nil {
			return nil, err
		}
	}

	var failed []string
	var firstErr error
	for len(failed) < maxHostsTried {
		host, claim, err := c.place(ctx, request, siblings, failed)
		if err != nil {
			return nil, cmp.Or(firstErr, err)
		}
		response, err := host.Client.Create(ctx, request)
		if err == nil {
			claim.Settle(ctx)
			return response, nil
		}
		if mayExist(err) {
			claim.Release(ctx)
		} else {
			claim.Abandon(ctx)
		}
		if err = blame(host.Name, err); !suitsAnotherHost(err) {
			return nil, err
		}
		failed, firstErr = append(failed, host.Name), cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

// mayExist reports whether the host may have the handle after a Create failed.
func mayExist(err error) bool {
	if _, refused := errors.AsType[*client.Error](err); refused {
		return errors.Is(err, client.ErrHandleTaken)
	}
	return !errors.Is(err, client.ErrUnreachable)
}

// suitsAnotherHost reports whether a Create failed for a reason of the host's own.
func suitsAnotherHost(err error) bool {
	return slices.ContainsFunc([]error{client.ErrUnreachable, client.ErrNoNetwork, client.ErrNoPort, client.ErrReadOnly},
		func(class error) bool { return errors.Is(err, class) })
}

// newHandle returns a handle of the form that servers make up.
func newHandle() string {
	var random [7]byte
	_, _ = rand.Read(random[:]) // never fails
	return strings.ToLower(base32.HexEncoding.EncodeToString(random[:])[:11])
}

// vacate fails if a container has the handle. The handle of one that was
// destroyed a moment ago may still be registered, so the host has the last word.
func (c *Client) vacate(ctx context.Context, handle string) error {
	at, err := c.store.Locate(ctx, handle)
	if err != nil || at.Host == "" {
		return err
	}
	if at.Address != "" && !at.Pending {
		if handles, err := c.connect(at.Address).List(ctx); err == nil && !slices.Contains(handles, handle) {
			return c.store.Free(ctx, at)
		}
	}
	return &client.Error{
		Message: fmt.Sprintf("container with handle: %s already exists.", handle),
		Advice:  fmt.Sprintf("it is on host %q", at.Host),
	}
}

// place chooses a host and claims the request's handle for it.
func (c *Client) place(ctx context.Context, request *proto.CreateRequest, siblings group, failed []string) (Host, *records.Claim, error) {
	select {
	case c.placing <- struct{}{}:
		defer func() { <-c.placing }()
	case <-ctx.Done():
		return Host{}, nil, ctx.Err()
	}
	need := records.Reservation{MemoryBytes: request.GetLimits().GetMemoryBytes()}
	for attempt := range maxClaims {
		hosts, err := c.store.Candidates(ctx)
		if err != nil {
			return Host{}, nil, err
		}
		hosts = slices.DeleteFunc(hosts, func(h records.Candidate) bool { return slices.Contains(failed, h.Name) })
		best, err := choose(hosts, need, siblings)
		if err != nil {
			return Host{}, nil, err
		}
		claim, err := c.store.Claim(ctx, best, request.GetHandle(), need, attempt < exactClaims)
		if err == nil {
			siblings[best.Name]++
			return c.host(best.Name, best.Address), claim, nil
		}
		if errors.Is(err, records.ErrOutdated) {
			err = c.vacate(ctx, request.GetHandle())
		}
		if err != nil {
			return Host{}, nil, err
		}
	}
	return Host{}, nil, fmt.Errorf("gave up placing the container after %d attempts: %w", maxClaims, records.ErrOutdated)
}
