package server

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// lastWriteTimeout is how long a client gets to read its reply during a drain.
const lastWriteTimeout = 5 * time.Second

// A greeting is the outcome of a Hello.
type greeting struct {
	features compat.Features
	software string
}

// A connection runs one client's requests, one at a time.
type connection struct {
	server *Server
	conn   net.Conn
	queue  *queue
	// ctx ends when the client has hung up, or we have.
	ctx    context.Context
	cancel context.CancelFunc

	greeting atomic.Pointer[greeting]
	served   int
	// last has the connection closed after the current reply.
	last   atomic.Bool
	buffer []byte

	references // guarded by the registry's lock
}

func newConnection(s *Server, conn net.Conn) *connection {
	c := &connection{server: s, conn: conn}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.greeting.Store(&greeting{features: feature.Legacy()})
	return c
}

func (c *connection) serve() {
	// The queue outlives a hang-up: a request sent just before one still runs.
	open, closeQueue := context.WithCancel(c.server.draining)
	c.queue = newQueue(open, c.conn, &c.server.queued)
	defer func() {
		closeQueue()
		c.hangUp()
		c.server.registry.disconnect(c)
		c.server.descriptors.Fill()
	}()
	defer context.AfterFunc(c.server.draining, c.limitWrites)()
	go c.read()

	for !c.last.Load() && c.server.draining.Err() == nil {
		message, done, err := c.queue.next()
		if err != nil {
			if isBadInput(err) {
				c.server.log.Warn("closing a connection", "error", err)
				_ = c.write(c.errorResponse(err))
			}
			return
		}
		c.answer(message)
		done()
		c.served++
	}
}

func isBadInput(err error) bool {
	return errors.Is(err, proto.ErrBadFrame) || errors.Is(err, proto.ErrFrameTooLarge) || errors.Is(err, errServerFull)
}

func (c *connection) answer(message *proto.Message) {
	x := &request{connection: c}
	res, err := c.server.handle(x, message)
	if err == nil {
		err = c.writeWith(res, x.appended)
	} else {
		_ = c.write(c.errorResponse(err))
	}
	x.finish(err == nil)
}

// read fills the queue, and then watches for the client to leave.
func (c *connection) read() {
	switch err := c.queue.fill(func() { c.noticeHangUp(false) }); {
	case errors.Is(err, io.ErrClosedPipe):
		return
	case errors.Is(err, io.EOF), isBadInput(err):
		// The client may have shut down only its writing, and wait for replies.
		c.noticeHangUp(true)
	}
	c.cancel()
}

// noticeHangUp ends c.ctx if, or with wait when, the client has closed the
// socket. It reads nothing.
func (c *connection) noticeHangUp(wait bool) {
	socket, ok := c.conn.(syscall.Conn)
	if !ok {
		return // TLS: the end of its input is taken for the end
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			state := []unix.PollFd{{Fd: int32(fd)}}
			if _, _ = unix.Poll(state, 0); state[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0 {
				c.cancel()
			}
			return !wait || c.ctx.Err() != nil
		})
	}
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
	c.cancel()
}

func (c *connection) limitWrites() { _ = c.conn.SetWriteDeadline(time.Now().Add(lastWriteTimeout)) }
