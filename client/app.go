package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// LockApp takes the lock by which clients keep from changing one app at once. It
// fails with [ErrWrongState] while another has it. The lock lasts until unlock is
// called, ctx ends or the server goes away, and held ends with it.
func (c *Client) LockApp(ctx context.Context, app string) (held context.Context, unlock func(), err error) {
	held, release := context.WithCancelCause(ctx)
	// A connection that has been used may refer to containers, so take a new one.
	x, err := c.begin(held, &proto.LockAppRequest{App: &app}, c.connect)
	if err != nil {
		release(err)
		return nil, nil, err
	}
	if _, err := receive[*proto.LockAppResponse](x); err != nil {
		x.end()
		release(err)
		return nil, nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, err := receive[*proto.LockAppResponse](x)
		x.end()
		release(err)
	}()
	return held, func() { release(nil); <-ended }, nil
}
