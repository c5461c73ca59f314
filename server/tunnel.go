package server

import (
	"context"
	"io"
	"net"
)

// tunnelReadAhead is small, so that a slow server in the container slows its client.
const tunnelReadAhead = 256 << 10

func (x *request) Tunnel(ctx context.Context, far *net.TCPConn) {
	x.Finally(func(delivered bool) {
		defer x.hangUp()
		defer func() { _ = far.Close() }()
		if !delivered {
			return
		}
		x.turn.Store(&turn{}) // What follows is not a request that others must wait for.
		x.input.buffer.setLimit(tunnelReadAhead)
		defer context.AfterFunc(ctx, x.hangUp)()
		defer context.AfterFunc(x.server.draining, x.hangUp)()
		defer context.AfterFunc(x.open, func() { _ = far.Close() })()
		x.relay(far)
	})
}

// relay copies both ways until each direction has ended, or the connection has.
func (c *connection) relay(far *net.TCPConn) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// A server that has stopped reading may still have its reply to send.
		if _, err := io.Copy(far, readerFunc(c.input.readRaw)); err != nil {
			return
		}
		_ = far.CloseWrite()
		if c.socket != nil { // With TLS, a client that has left looks like one that only waits.
			context.AfterFunc(c.ctx, c.hangUp)
		}
	}()
	_, err := io.Copy(c.conn, far)
	if near, ok := c.conn.(interface{ CloseWrite() error }); err != nil || !ok || near.CloseWrite() != nil {
		c.hangUp()
	}
	<-sent
}
