package client

import (
	"context"
	"fmt"
	"strings"
	"sync"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/proto"
)

// An exchange is one request's use of a connection.
type exchange struct {
	ctx     context.Context
	client  *Client
	conn    *conn
	kind    proto.Message_Type
	unwatch func() bool
	data    bulk // of the latest response
	// complete means that the server owes no frame and awaits none.
	complete bool
}

// A source supplies a connection that can carry a request.
type source func(context.Context, proto.Payload) (*conn, error)

// frameBuffers spares a stream of Input requests an allocation for each piece.
var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// begin sends a request. The caller must end the exchange.
func (c *Client) begin(ctx context.Context, request proto.Payload, from source) (*exchange, error) {
	buffer := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(buffer)
	kind, frame, err := encode((*buffer)[:0], request)
	if err != nil {
		return nil, err
	}
	*buffer = frame
	for ctx.Err() == nil {
		cn, err := from(ctx, request)
		if err != nil {
			return nil, err
		}
		x := c.watch(ctx, cn, kind)
		if err = x.write(frame); err == nil {
			return x, nil
		}
		x.end()
		// No server acts on part of a frame, so a failed write is safe to repeat.
		if !cn.reused {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// watch starts an exchange on cn, which closes if ctx ends first.
func (c *Client) watch(ctx context.Context, cn *conn, kind proto.Message_Type) *exchange {
	return &exchange{ctx: ctx, client: c, conn: cn, kind: kind, unwatch: context.AfterFunc(ctx, cn.close)}
}

// encode checks a request and appends its frame to b.
func encode(b []byte, request proto.Payload) (proto.Message_Type, []byte, error) {
	kind, err := proto.TypeOf(request)
	if err != nil {
		return 0, nil, err
	}
	if name := request.ProtoReflect().Descriptor().Name(); !strings.HasSuffix(string(name), "Request") {
		return 0, nil, fmt.Errorf("%s is not a request", name)
	}
	const envelopeOverhead = 8 // two tags, the type and the payload's length
	if size := protobuf.Size(request) + envelopeOverhead; size > proto.MaxRequestSize {
		return 0, nil, fmt.Errorf("%w: the %s request has %d bytes and the limit is %d", proto.ErrFrameTooLarge, kind, size, proto.MaxRequestSize)
	}
	frame, err := proto.AppendFrame(b, request)
	return kind, frame, err
}

func (x *exchange) write(frame []byte) error {
	if _, err := x.conn.socket.Write(frame); err != nil {
		return x.client.explain(x.ctx, ErrDisconnected, err)
	}
	return nil
}

// receive returns the next response, or the server's refusal as an *Error.
func receive[R proto.Payload](x *exchange) (R, error) {
	var none R
	envelope, err := x.conn.frames.Read()
	if err != nil {
		return none, x.client.explain(x.ctx, ErrDisconnected, err)
	}
	if got := envelope.GetType(); got != x.kind && got != proto.Message_Error {
		return none, fmt.Errorf("the server answered %s with %s", x.kind, got)
	}
	x.data = cutBulk(envelope)
	response, err := envelope.Response()
	if err != nil {
		return none, err
	}
	if refusal, ok := response.(*proto.ErrorResponse); ok {
		x.complete = true
		return none, &Error{Message: refusal.GetMessage(), Advice: refusal.GetData()}
	}
	return response.(R), nil // the type number has been checked
}

// end keeps the connection for another request if it is fit for one.
func (x *exchange) end() {
	if x.unwatch() && x.complete {
		x.client.release(x.conn)
	} else {
		x.client.discard(x.conn)
	}
}
