package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// maxIdle bounds what a burst of requests leaves open on the server.
const maxIdle = 64

// A pool holds the connections to one server.
type pool struct {
	dial func(context.Context) (net.Conn, error)

	mu     sync.Mutex // guards the fields below
	open   map[*conn]struct{}
	idle   []*conn // the most recently used last
	closed bool
}

// CloseIdle closes the connections that no request is using, which lets the
// grace time of their containers run. The client stays usable.
func (c *Client) CloseIdle() {
	c.mu.Lock()
	idle := c.idle
	c.idle = nil
	c.mu.Unlock()
	for _, cn := range idle {
		c.discard(cn)
	}
}

// Close closes every connection. Requests in flight, and later ones, fail with
// [net.ErrClosed]. Closing twice is harmless.
func (c *Client) Close() error {
	c.mu.Lock()
	open := c.open
	c.closed, c.open, c.idle = true, nil, nil
	c.mu.Unlock()
	for cn := range open {
		cn.close()
	}
	return nil
}

// take returns a connection that can carry request: an idle one, else a new one.
func (c *Client) take(ctx context.Context, request proto.Payload) (*conn, error) {
	for {
		cn := c.popIdle(request)
		if cn == nil {
			return c.connect(ctx, request)
		}
		if !cn.hungUp() {
			return cn, nil
		}
		c.discard(cn)
	}
}

// popIdle passes over connections that lack a feature, instead of refusing the
// request: the server may have been upgraded since they opened.
func (c *Client) popIdle(request proto.Payload) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, cn := range slices.Backward(c.idle) {
		if cn.admit(request) == nil {
			c.idle = slices.Delete(c.idle, i, i+1)
			return cn
		}
	}
	return nil
}

// connect returns a new connection that can carry request.
func (c *Client) connect(ctx context.Context, request proto.Payload) (*conn, error) {
	cn, err := c.negotiate(ctx)
	if err != nil {
		return nil, err
	}
	if err := cn.admit(request); err != nil {
		c.discard(cn)
		return nil, err
	}
	return cn, nil
}

// dialTracked opens a connection and records it, so that Close can close it.
func (c *Client) dialTracked(ctx context.Context) (*conn, error) {
	if err := c.interruption(ctx); err != nil {
		return nil, err
	}
	socket, err := c.dial(ctx)
	if err != nil {
		return nil, c.explain(ctx, ErrUnreachable, err)
	}
	cn := newConn(socket)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		cn.close()
		return nil, errClosed
	}
	c.open[cn] = struct{}{}
	return cn, nil
}

func (c *Client) release(cn *conn) {
	c.mu.Lock()
	keep := !c.closed && len(c.idle) < maxIdle
	if keep {
		cn.reused = true
		c.idle = append(c.idle, cn)
	}
	c.mu.Unlock()
	if !keep {
		c.discard(cn)
	}
}

func (c *Client) discard(cn *conn) {
	c.mu.Lock()
	delete(c.open, cn)
	c.mu.Unlock()
	cn.close()
}

var errClosed = fmt.Errorf("the client is closed: %w", net.ErrClosed)

// interruption returns the caller's own reason to stop, if there is one.
func (c *Client) interruption(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	return nil
}

// explain classifies an error of the transport, unless the caller caused it.
func (c *Client) explain(ctx context.Context, class, err error) error {
	if cause := c.interruption(ctx); cause != nil {
		return cause
	}
	if err = fmt.Errorf("%w: %w", class, err); errors.Is(err, fault.Denied) {
		return fault.Denied.Wrap(err) // A refused certificate does not mend with time.
	}
	return err
}
