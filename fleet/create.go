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
	"github.com/warden/warden/internal/net/hostname"
	"github.com/warden/warden/proto"
)

const (
	// exactClaims is how often a client chooses again because others chose the
	// same host at the same time. After that a good host will do.
	exactClaims = 4
	maxClaims   = 16
	// maxHandle is the servers' limit, applied before a handle becomes a key.
	maxHandle = 1024
	// A host that has just joined registers its containers within milliseconds.
	registerTimeout, registerPoll = 2 * time.Second, 100 * time.Millisecond
)

// Create makes a container on the host with the most room, among those that are
// up and not cordoned. Its handle, which the client makes up if the request has
// none, is unique in the fleet. Paths in the request are the host's.
//
// A member of a group goes to the host that has the group's other members, and
// a container that names a volume to the host that has the volume.
// A container of a commit goes to the host that has the newest of that name.
//
// If a host refuses for a reason of its own, such as a full disk, the next best
// is asked. If the connection breaks or ctx ends, the container may exist all
// the same. It is then listed like any other.
func (c *Client) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return c.create(ctx, request, spread{})
}

// Spread returns a [Client.Create] for containers that should not fail
// together, such as the instances of an app. Each goes to a host that has the
// fewest of them, as long as it has room. The function is safe for concurrent use.
func (c *Client) Spread() func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error) {
	siblings := spread{}
	return func(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
		return c.create(ctx, request, siblings)
	}
}

func (c *Client) create(ctx context.Context, request *proto.CreateRequest, siblings spread) (response *proto.CreateResponse, err error) {
	err = c.onBestHost(ctx, request, siblings, func(host *client.Client, named *proto.CreateRequest) (err error) {
		response, err = host.Create(ctx, named)
		return err
	})
	return response, err
}

// A sender asks a host for a container, with a request that has a handle.
type sender func(*client.Client, *proto.CreateRequest) error

// onBestHost calls send for one host after another, until one has made the container.
func (c *Client) onBestHost(ctx context.Context, request *proto.CreateRequest, siblings spread, send sender) error {
	bound, err := c.affinityOf(ctx, request.GetVolumes())
	if err != nil {
		return err
	}
	if bound.pin, err = c.pinToCommit(ctx, request.GetRootfs()); err != nil {
		return err
	}
	return c.onHostWithin(ctx, bound, request, siblings, send)
}

// onHostWithin is onBestHost among the hosts that an affinity allows.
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
		host, claim, err := c.place(ctx, request, named, siblings, bound, failures.hosts)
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

// place chooses a host and claims the request's handle for it. named says that
// the caller chose the handle, so that another container may have it.
func (c *Client) place(ctx context.Context, request *proto.CreateRequest, named bool, siblings spread, bound affinity, failed []string) (Host, *records.Claim, error) {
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
	need := records.Reservation{MemoryBytes: request.GetLimits().GetMemoryBytes(), Groups: groups}
	for attempt := range maxClaims {
		hosts, err := c.store.Candidates(ctx)
		if err != nil {
			return Host{}, nil, err
		}
		hosts = slices.DeleteFunc(hosts, func(h records.Candidate) bool { return slices.Contains(failed, h.Name) })
		homes, err := c.store.Homes(ctx, groups)
		if err != nil {
			return Host{}, nil, err
		}
		if hosts, err = withGroups(hosts, homes); err != nil {
			return Host{}, nil, err
		}
		if hosts, err = bound.narrow(hosts); err != nil {
			return Host{}, nil, err
		}
		best, err := choose(hosts, need, siblings)
		if err != nil {
			return Host{}, nil, err
		}
		claim, err := c.store.Claim(ctx, best, request.GetHandle(), need, homes, attempt < exactClaims)
		if err == nil {
			siblings[best.Name]++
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
