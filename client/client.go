// Package client talks to a Warden server: wardend, or the original.
//
// A request that has optional fields takes its message from package proto; the
// others take plain arguments. A refusal by the server is an [*Error], which
// [errors.Is] matches against the Err variables of this package.
//
// # Grace time
//
// The server does not reap a container while a connection refers to it, and a
// connection refers to every container that existed when it opened and to each
// that it names. A Client keeps its connections for reuse, so it holds
// containers until [Client.CloseIdle] or [Client.Close]. The hold is no
// guarantee: cancelling a request closes that request's connection. Create a
// container with NeverReap if it must outlive its connections.
package client

import (
	"context"
	"net"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// DefaultSocket is where a server listens unless it is configured otherwise.
const DefaultSocket = "/tmp/warden.sock"

// A Client is safe for concurrent use. Each request in flight has a connection
// of its own, so a long Link delays nothing else. It connects on demand, also
// after a restart of the server, but never repeats a request that the server
// may have received.
//
// Cancelling a request's context ends the wait for it, not its effect: a job
// runs on.
type Client struct {
	*pool
	containerID string
}

// New returns a client of the server at a Unix socket. It does not connect yet.
func New(socket string) *Client {
	return NewWithDialer(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	})
}

// NewWithDialer returns a client that gets its connections from dial, such as
// over TLS. Every call of dial must reach the same server.
func NewWithDialer(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{pool: &pool{dial: dial, open: map[*conn]struct{}{}}}
}

// WithContainerID returns a client whose requests for a container fail with
// [ErrUnknownHandle] unless the container has the given id. Use it to act on a
// handle later, when the handle may have passed to another container. Create,
// Info, BulkInfo and events tell the id.
//
// An empty id sets no condition. Neither does any id on a server that lacks the
// feature container-ids, which tells no ids. The two clients share their
// connections, so closing one closes both.
func (c *Client) WithContainerID(id string) *Client {
	return &Client{pool: c.pool, containerID: id}
}

// Do sends any request that is answered by a single frame, and returns the
// response of its type. The others have methods of their own.
func (c *Client) Do(ctx context.Context, request proto.Payload) (proto.Payload, error) {
	if spec := requests.For(request); spec.Stream != requests.NoStream || spec.Handshake {
		return nil, fault.Invalid.Errorf("a %s request cannot be sent with Do; use Client.%[1]s", spec.Type)
	}
	return call[proto.Payload](ctx, c, request)
}

// Hello returns what the server said of itself when a connection opened. A
// server that does not know Hello has the legacy feature and no Software.
func (c *Client) Hello(ctx context.Context) (*proto.HelloResponse, error) {
	cn, err := c.take(ctx, &proto.PingRequest{})
	if err != nil {
		return nil, err
	}
	defer c.release(cn)
	return cn.greeting(), nil
}

// call sends a request and returns its only response.
func call[R proto.Payload](ctx context.Context, c *Client, request proto.Payload) (R, error) {
	return follow(ctx, c, request, func(R, bulk) (bool, error) { return true, nil })
}

// send sends a request whose response has no fields.
func send(ctx context.Context, c *Client, request proto.Payload) error {
	_, err := call[proto.Payload](ctx, c, request)
	return err
}

// follow sends a request and passes each response to visit, until visit finds
// the last. It returns that one.
func follow[R proto.Payload](ctx context.Context, c *Client, request proto.Payload, visit func(R, bulk) (last bool, err error)) (R, error) {
	var none R
	x, err := c.begin(ctx, request, c.take)
	if err != nil {
		return none, err
	}
	defer x.end()
	for {
		response, err := receive[R](x)
		if err != nil {
			return none, err
		}
		last, err := visit(response, x.data)
		if err != nil {
			return none, err
		}
		if last {
			x.complete = true
			return response, nil
		}
	}
}
