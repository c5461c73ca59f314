package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// A Host is a server of the fleet.
type Host struct {
	// Name is its fleet.name, and Address its fleet.listen.
	Name, Address string
	// Client talks to it. It belongs to the fleet's client: do not close it. A
	// Create sent through it is not checked against the other hosts' handles.
	Client *client.Client
}

func (c *Client) host(name, address string) Host { return Host{name, address, c.connect(address)} }

// Host returns the host that has a container, for the requests of package
// client. A container never moves, so the result can be kept.
func (c *Client) Host(ctx context.Context, handle string) (Host, error) {
	at, err := c.locate(ctx, handle)
	if err != nil {
		return Host{}, err
	}
	return c.host(at.Host, at.Address), nil
}

// Hosts returns the hosts that are up, by name.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	up, err := c.store.Candidates(ctx)
	if err != nil {
		return nil, err
	}
	hosts := make([]Host, len(up))
	for i, h := range up {
		hosts[i] = c.host(h.Name, h.Address)
	}
	return hosts, nil
}

// locate fails unless the handle is on a host that is up.
func (c *Client) locate(ctx context.Context, handle string) (records.Location, error) {
	at, err := c.store.Locate(ctx, handle)
	switch {
	case err != nil:
		return at, err
	case at.Host == "":
		return at, errUnknownHandle
	case at.Address == "":
		return at, unreachable(at.Host, errDown)
	}
	return at, nil
}

// Do sends a request that is answered by a single frame, and returns the
// response of its type.
//
//   - A request that names a handle goes to that container's host.
//   - Create is [Client.Create], Launch is [Client.Launch], and Clone is [Client.Clone].
//   - List has the handles of [Client.List], but leaves out those on
//     unreachable hosts when it selects by label.
//   - BulkInfo covers all hosts. A container on an unreachable host has an
//     error that is [client.ErrUnavailable] and begins "unreachable", whatever
//     labels were asked for.
//   - Capacity is the sum over the hosts that answer.
//   - CreateVolume and RemoveVolume go to the hosts that have the volume, and
//     ListVolumes covers those that answer.
//   - Ping and Echo go to the first host that answers.
//
// The rest concern one server: send them through [Client.Hosts].
func (c *Client) Do(ctx context.Context, request proto.Payload) (proto.Payload, error) {
	switch r := request.(type) {
	case *proto.CreateRequest:
		return payload(c.Create(ctx, r))
	case *proto.LaunchRequest:
		return payload(c.Launch(ctx, r))
	case *proto.CloneRequest:
		return payload(c.Clone(ctx, r))
	case *proto.ListRequest:
		return payload(c.listHandles(ctx, r))
	case *proto.BulkInfoRequest:
		return payload(c.bulkInfo(ctx, r))
	case *proto.CapacityRequest:
		return payload(c.capacity(ctx))
	case *proto.CreateVolumeRequest:
		return c.createVolume(ctx, r)
	case *proto.ListVolumesRequest:
		return payload(c.listVolumes(ctx))
	case *proto.RemoveVolumeRequest:
		return c.removeVolume(ctx, r)
	}
	switch requests.For(request).Target {
	case requests.Container:
		return c.forward(ctx, requests.Handle(request), request)
	case requests.AnyServer:
		return c.askAny(ctx, request)
	default:
		return nil, fault.Invalid.Errorf("%s concerns one host, not a fleet", request.ProtoReflect().Descriptor().Name())
	}
}

// payload keeps a nil pointer from becoming a non-nil interface.
func payload[R proto.Payload](response R, err error) (proto.Payload, error) {
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (c *Client) forward(ctx context.Context, handle string, request proto.Payload) (proto.Payload, error) {
	at, err := c.locate(ctx, handle)
	if err != nil {
		return nil, err
	}
	response, err := c.connect(at.Address).Do(ctx, request)
	if _, destroyed := response.(*proto.DestroyResponse); destroyed {
		_ = c.store.Free(ctx, at) // or else the host does, a moment later
	}
	return response, withHostName(at.Host, err)
}

func (c *Client) askAny(ctx context.Context, request proto.Payload) (proto.Payload, error) {
	hosts, _, err := c.store.Sample(ctx)
	if err != nil {
		return nil, err
	}
	err = errNoHost
	for _, host := range hosts[:min(len(hosts), maxHostsTried)] {
		var response proto.Payload
		if response, err = c.connect(host.Address).Do(ctx, request); err == nil {
			return response, nil
		}
		err = withHostName(host.Name, err)
	}
	return nil, err
}

var (
	errUnknownHandle = &client.Error{Message: client.ErrUnknownHandle.Error(), Code: string(fault.NotFound), Subject: string(fault.Container)}
	errNoHost        = fault.Unavailable.New("no host of the fleet is up", "see: wardenctl fleet status")
	errDown          = fmt.Errorf("%w: it is down or cut off from etcd", client.ErrUnreachable)
)

func unreachable(host string, cause error) error {
	return fault.Advise(fmt.Errorf("unreachable: host %q: %w", host, cause), "its containers return with it; see: wardenctl fleet status")
}

// withHostName names the host in a failure of the transport. A server's refusal keeps
// its text.
func withHostName(host string, err error) error {
	switch {
	case isRejection(err):
		return fault.Advise(fault.Denied.Errorf("host %q: %w", host, err), "hosts and clients need current certificates of one CA")
	case errors.Is(err, client.ErrUnreachable):
		return unreachable(host, err)
	case errors.Is(err, client.ErrDisconnected):
		return fmt.Errorf("host %q: %w", host, err)
	}
	return err
}

// isRejection reports whether a host answered and one side refused the other's
// certificate. That is a mistake to report, not an outage to work around.
func isRejection(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return untrusted || op != nil && op.Op == "remote error" // how crypto/tls reports an alert
}
