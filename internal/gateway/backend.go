package gateway

import (
	"context"

	"github.com/warden/warden/client"
	"github.com/warden/warden/fleet"
	"github.com/warden/warden/proto"
)

// A Backend is where sandboxes run.
type Backend interface {
	Do(context.Context, proto.Payload) (proto.Payload, error)
	host(ctx context.Context, handle string) (*client.Client, error)
	hosts(context.Context) ([]*client.Client, error)
}

// OnServer returns the backend that is one server.
func OnServer(c *client.Client) Backend { return oneServer{c} }

// OnFleet returns the backend that is a fleet.
func OnFleet(c *fleet.Client) Backend { return manyServers{c} }

type oneServer struct{ *client.Client }

func (s oneServer) host(context.Context, string) (*client.Client, error) { return s.Client, nil }

func (s oneServer) hosts(context.Context) ([]*client.Client, error) {
	return []*client.Client{s.Client}, nil
}

type manyServers struct{ *fleet.Client }

func (f manyServers) host(ctx context.Context, handle string) (*client.Client, error) {
	host, err := f.Host(ctx, handle)
	return host.Client, err
}

func (f manyServers) hosts(ctx context.Context) (clients []*client.Client, err error) {
	hosts, err := f.Hosts(ctx)
	for _, host := range hosts {
		clients = append(clients, host.Client)
	}
	return clients, err
}

type doer interface {
	Do(context.Context, proto.Payload) (proto.Payload, error)
}

// ask is Do with a response of its proper type.
func ask[R proto.Payload](ctx context.Context, d doer, request proto.Payload) (R, error) {
	response, err := d.Do(ctx, request)
	typed, _ := response.(R)
	return typed, err
}
