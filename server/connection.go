package server

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// lastChance is how long a client gets to read a reply, or to send the next piece
// of an upload, once its connection is to be closed.
const lastChance = 5 * time.Second

// A greeting is the outcome of a Hello.
type greeting struct {
	features compat.Features
	software string
}

// A connection runs one client's requests, one at a time.
type connection struct {
	server *Server
	conn   net.Conn
	// socket is nil if the connection is not a plain socket, as with TLS.
	socket syscall.RawConn
	// owner and charge are set, before the first request, on the restricted socket.
	owner   owner.Owner
	charge  *quota.Charge
	account *account
	input   *input
	// open ends when we have hung up. Until then, requests that have arrived are served.
	open     context.Context
	shutDown context.CancelFunc
	// ctx ends when the client has hung up, or we have.
	ctx    context.Context
	cancel context.CancelFunc

	greeting atomic.Pointer[greeting]
	served   int
	// last has the connection closed after the current reply.
	last   atomic.Bool
	buffer []byte

	// turn is nil between requests, and begun counts them.
	turn  atomic.Pointer[turn]
	begun atomic.Uint64

	references // guarded by the registry's lock
}

func newConnection(s *Server, conn net.Conn) *connection {
	c := &connection{server: s, conn: conn}
	if socket, ok := conn.(syscall.Conn); ok {
		c.socket, _ = socket.SyscallConn() // Without it, the connection is read like one with TLS.
	}
	c.open, c.shutDown = context.WithCancel(context.Background())
	c.ctx, c.cancel = context.WithCancel(c.open)
	c.account = s.budget.open(c.evict)
	c.input = newInput(c)
	c.greeting.Store(&greeting{features: feature.Legacy()})
	return c
}

func (c *connection) serve() {
	defer func() {
		c.hangUp()
		c.account.close()
		c.charge.Release()
		c.server.registry.disconnect(c)
		c.server.descriptors.Fill()
	}()
	defer context.AfterFunc(c.server.draining, c.limitWrites)()
	go c.input.receive()

	for !c.last.Load() && c.server.draining.Err() == nil {
		message, err := c.input.next(0)
		if err != nil {
			if isBadInput(err) {
				c.server.log.Warn("closing a connection", "error", err)
				_ = c.write(c.errorResponse(err))
			}
			return
		}
		// A change that was sent just before a hang-up is still made.
		if c.ctx.Err() == nil || !requests.Of(message.GetType()).ReadOnly {
			c.answer(message)
		}
		c.served++
	}
}

// evict closes a connection that holds too much of the server's memory. The client
// is told why if it reads soon.
func (c *connection) evict() {
	c.input.buffer.abort(errServerFull)
	c.cancel()
	_ = c.conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
}

func isBadInput(err error) bool {
	return errors.Is(err, proto.ErrBadFrame) || errors.Is(err, proto.ErrFrameTooLarge) || errors.Is(err, errServerFull)
}

func (c *connection) answer(message *proto.Message) {
	x := &request{connection: c}
	res, err := c.server.handle(x, message)
	c.turn.Store(nil)
	if err == nil {
		err = c.writeWith(res, x.appended)
	} else {
		_ = c.write(c.errorResponse(err))
	}
	x.finish(err == nil)
}

// noticeHangUp ends c.ctx if, or with wait when, the client has closed the
// socket. It reads nothing.
func (c *connection) noticeHangUp(wait bool) {
	if c.socket == nil {
		return // With TLS, the end of the input is taken for the end.
	}
	_ = c.socket.Read(func(fd uintptr) bool {
		state := []unix.PollFd{{Fd: int32(fd)}}
		if _, _ = unix.Poll(state, 0); state[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0 {
			c.cancel()
		}
		return !wait || c.ctx.Err() != nil
	})
}

// writeFailed gives up on replies. The requests of a client that has left still run.
func (c *connection) writeFailed(err error) {
	if errors.Is(err, unix.EPIPE) {
		c.cancel()
	} else {
		c.hangUp() // part of a frame may have gone out
	}
}

func (c *connection) hangUp() {
	c.last.Store(true)
	// Closed first, or the client would be told of a cancelled request.
	_ = c.conn.Close()
	c.shutDown()
	c.input.buffer.abort(net.ErrClosed)
}

func (c *connection) limitWrites() { _ = c.conn.SetWriteDeadline(time.Now().Add(lastChance)) }
