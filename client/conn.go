package client

import (
	"bufio"
	"errors"
	"math"
	"net"
	"syscall"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/proto"
)

// A conn belongs to one exchange at a time, or is idle.
type conn struct {
	socket net.Conn
	// frames reads from buffered, and adds no buffer of its own to one.
	buffered *bufio.Reader
	frames   *proto.Reader
	hello    *proto.HelloResponse // nil if the server does not know Hello
	features compat.Features      // what both sides speak
	reused   bool
}

func newConn(socket net.Conn) *conn {
	// Replies have no limit here, because a Link carries all of a job's output, and
	// only the server knows its job_output_limit.
	buffered := bufio.NewReader(socket)
	return &conn{socket: socket, buffered: buffered, frames: proto.NewReader(buffered, math.MaxInt32)}
}

func (cn *conn) close() { _ = cn.socket.Close() } // nothing is buffered that could be lost

// hungUp reports whether the server has ended an idle connection. A server
// sends nothing unasked, so anything to read is the end of the stream or the TLS
// alert that precedes it.
func (cn *conn) hungUp() bool {
	socket := cn.socket
	if tls, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = tls.NetConn()
	}
	descriptor, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := descriptor.SyscallConn()
	if err != nil {
		return true
	}
	var peeked error
	err = raw.Control(func(fd uintptr) {
		_, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	return err != nil || !errors.Is(peeked, syscall.EAGAIN)
}
