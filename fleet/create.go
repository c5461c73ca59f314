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
	"time"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

const (
	// maxHandle is the servers' limit, applied before a handle becomes a key.
	maxHandle = 1024
	// A host that has just joined registers its containers within milliseconds.
	registerTimeout, registerPoll = 2 * time.Second, 100 * time.Millisecond
)

// Create makes a container on the host with the most room, among those that are
// up and not cordoned; in a large fleet, among a sample of those. Its handle, which
// the client makes up if the request has none, is unique in the fleet. Paths in the
// request are the host's.
//
// A member of a group goes to the host that has the group's other members, and
// a container that names a volume to the host that has the volume.
// A container of a commit goes to the host that has the newest of that name.
//
// If a host refuses for a reason of its own, such as a full disk, the next best
// is asked. If the connection breaks or ctx ends, the container may exist all
// the same. It is then listed like any other.
func (c *Client) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return c.create(ctx, request, spread{}, "")
}

// Spread returns a [Client.Create] for containers that should not fail
// together, such as the instances of an app. Each goes to a host that has the
// fewest of them, as long as it has room. The function is safe for concurrent use.
func (c *Client) Spread() func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error) {
	return c.SpreadFrom(nil)
}

// SpreadFrom is [Client.Spread] for containers of which some exist already. hosts
// has the name of the host of each.
func (c *Client) SpreadFrom(hosts []string) func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error) {
	siblings := spread{}
	for _, host := range hosts {
		siblings[host]++
	}
	return func(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
		return c.create(ctx, request, siblings, "")
	}
}

// CreateNear is [Client.Create] that asks the named host first, unless that is down,
// cordoned or full, or the request binds the container to another.
func (c *Client) CreateNear(ctx context.Context, host string, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return c.create(ctx, request, spread{}, host)
}

func (c *Client) create(ctx context.Context, request *proto.CreateRequest, siblings spread, near string) (response *proto.CreateResponse, err error) {
	bound, err := c.boundsOf(ctx, request)
	if err != nil {
		return nil, err
	}
	bound.near = near
	err = c.onHostWithin(ctx, bound, request, siblings, func(host *client.Client, named *proto.CreateRequest) (err error) {
		response, err = host.Create(ctx, named)
		return err
	})
	return response, err
}

// A sender asks a host for a container, with a request that has a handle.
type sender func(*client.Client, *proto.CreateRequest) error

// boundsOf returns what a request's volumes and image allow.
func (c *Client) boundsOf(ctx context.Context, request *proto.CreateRequest) (bound affinity, err error) {
	if bound, err = c.affinityOf(ctx, request.GetVolumes()); err == nil {
		bound.pin, err = c.pinToCommit(ctx, request.GetRootfs())
	}
	return bound, err
}

// onHostWithin calls send for one host after another that an affinity allows, until
// one has made the container.
func (c *Client) onHostWithin(ctx context.Context, bound affinity, request *proto.CreateRequest, siblings spread, send sender) error {
	named := request.GetHandle() != ""
	switch handle := request.GetHandle(); {
	case len(handle) > maxHandle:
		return &client.Error{Message: fmt.Sprintf("the handle has %d bytes and the limit is %d", len(handle), maxHandle), Code: string(fault.Invalid)}
	case !named:
		copied := &proto.CreateRequest{}
		protobuf.Merge(copied, request)
		copied.Handle, request = new(newHandle()), copied
	default:
		if err := c.requireFree(ctx, handle); err != nil {
			return err
		}
	}

	var failures createFailures
	for {
		host, claim, err := c.place(ctx, request, named, search{siblings: siblings, bound: bound, failed: failures.hosts})
		if errors.Is(err, client.ErrHandleTaken) || ctx.Err() != nil && err != nil {
			return err
		} else if err != nil {
			return cmp.Or(failures.err, err)
		}
		// Connecting first tells a host that is away or draining, which has
		// certainly made nothing, from one that is lost during the Create.
		if _, err = host.Client.Hello(ctx); err == nil {
			if err = send(host.Client, request); err == nil {
				claim.Settle(ctx)
				return nil
			} else if mayExist(err) {
				claim.Release(ctx)
				return withHostName(host.Name, err)
			}
		}
		claim.Abandon(ctx)
		if !failures.add(host.Name, withHostName(host.Name, err)) {
			return failures.err
		}
	}
}

// newHandle returns a handle of the form that servers make up.
func newHandle() string {
	var random [7]byte
	_, _ = rand.Read(random[:]) // never fails
	return strings.ToLower(base32.HexEncoding.EncodeToString(random[:])[:11])
}

// requireFree fails if a container has the handle, or may have it. The handle of
// one that was just destroyed may still be registered, so its host is asked.
func (c *Client) requireFree(ctx context.Context, handle string) error {
	at, err := c.store.Locate(ctx, handle)
	for start := time.Now(); errors.Is(err, records.ErrAwaited) && time.Since(start) < registerTimeout; {
		time.Sleep(registerPoll)
		at, err = c.store.Locate(ctx, handle)
	}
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
		Code:    string(fault.AlreadyExists), Subject: string(fault.Container),
	}
}
