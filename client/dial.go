package client

import (
	"context"
	"net"
	"strconv"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// Dial connects to a TCP port in a container, also one that is bound to the
// container's loopback. The bytes travel over a connection to the server, so no
// port of the host is opened. As with [net.Dialer], ctx bounds only the dial.
//
// The connection has a CloseWrite method. It ends when the client is closed, the
// container is destroyed or the server stops.
func (c *Client) Dial(ctx context.Context, handle string, port uint16) (net.Conn, error) {
	x, err := c.begin(ctx, &proto.DialRequest{Handle: &handle, Port: new(uint32(port))}, c.take)
	if err != nil {
		return nil, err
	}
	if _, err := receive[*proto.DialResponse](x); err != nil {
		x.end()
		return nil, err
	}
	if !x.unwatch() {
		c.discard(x.conn)
		return nil, ctx.Err()
	}
	if socket, ok := x.conn.socket.(interface{ AllowStalls() error }); ok { // as those of a fleet are
		if err := socket.AllowStalls(); err != nil {
			c.discard(x.conn)
			return nil, err
		}
	}
	return &tunnel{Conn: x.conn.socket, client: c, conn: x.conn}, nil
}

// Dialer returns [Client.Dial] for one container, in the form of the DialContext
// that [net/http.Transport] and database drivers take. It ignores the host in the
// address that it is given.
func (c *Client) Dialer(handle string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if network != "tcp" && network != "tcp4" && network != "tcp6" {
			return nil, fault.Unsupported.Errorf("cannot dial %s in a container: only TCP is forwarded", network)
		}
		_, text, _ := net.SplitHostPort(address) // An empty port is refused below.
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return nil, fault.Invalid.Of(fault.Port).Errorf("address %q does not end in a port number", address)
		}
		return c.Dial(ctx, handle, uint16(port))
	}
}

// A tunnel is a connection to the server that has stopped carrying frames.
type tunnel struct {
	net.Conn
	client *Client
	conn   *conn
}

// Read goes through the buffer, which may hold bytes that came with the reply.
func (t *tunnel) Read(b []byte) (int, error) { return t.conn.buffered.Read(b) }

func (t *tunnel) CloseWrite() error {
	if socket, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return fault.Unsupported.Errorf("the connection to the server cannot be half closed")
}

func (t *tunnel) Close() error {
	t.client.discard(t.conn)
	return nil
}
