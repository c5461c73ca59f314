package server

import (
	"bufio"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/proto"
)

// requestWeight is how many copies of a request are held while it is served: its
// frame, and the message that was decoded from it.
const requestWeight = 2

// input parses a connection's requests out of its read-ahead buffer.
type input struct {
	connection *connection
	buffer     *readAhead
	// frames reads from buffered, and adds no buffer of its own to one.
	buffered *bufio.Reader
	frames   *proto.Reader
	// charged is what the request that is being read or served holds of the budget.
	charged int
	// drainPatience is how long Read waits for input once a drain has begun.
	drainPatience time.Duration
	// receiving is false only while the socket is known to have been empty, and
	// all that was read before is in the buffer.
	receiving atomic.Bool
}

func newInput(c *connection) *input {
	in := &input{connection: c, buffer: newReadAhead(c.account)}
	in.buffered = bufio.NewReader(in)
	in.frames = proto.NewReader(in.buffered, proto.MaxRequestSize)
	return in
}

// next waits for a request, which is valid until the next call.
func (in *input) next(drainPatience time.Duration) (*proto.Message, error) {
	in.release()
	in.drainPatience = drainPatience
	return in.frames.Read()
}

// readRaw reads what follows the last frame.
func (in *input) readRaw(b []byte) (int, error) {
	in.release()
	return in.buffered.Read(b)
}

func (in *input) release() {
	in.connection.account.refund(in.charged)
	in.charged = 0
}

// Read serves the frame reader.
func (in *input) Read(b []byte) (int, error) {
	c := in.connection
	draining := c.server.draining.Done()
	var timeUp <-chan time.Time
	for {
		if n, err := in.buffer.take(b); err != nil {
			return 0, err
		} else if n > 0 {
			// The buffer has already paid for one copy.
			in.charged += requestWeight * n
			return n, c.account.charge(c.open, (requestWeight-1)*n)
		}
		select {
		case <-in.buffer.readable:
		case <-draining:
			draining, timeUp = nil, time.After(in.drainPatience)
		case <-timeUp:
			return 0, errDraining
		}
	}
}

// receive fills the buffer, and then watches for the client to leave.
func (in *input) receive() {
	c := in.connection
	var source io.Reader = c.conn
	if c.socket != nil {
		source = readerFunc(in.readSocket)
	}
	if err := in.buffer.fill(c.open, source, func() { c.noticeHangUp(false) }); errors.Is(err, io.EOF) {
		// The client may have shut down only its writing, and wait for replies.
		c.noticeHangUp(true)
	}
	c.cancel()
}

// readSocket is the socket's own Read, but keeps in.receiving true to its meaning.
func (in *input) readSocket(b []byte) (n int, err error) {
	closed := in.connection.socket.Read(func(fd uintptr) (done bool) {
		in.receiving.Store(true)
		for n, err = unix.Read(int(fd), b); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), b)
		}
		in.receiving.Store(n > 0)
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case closed != nil:
		return 0, closed
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }
