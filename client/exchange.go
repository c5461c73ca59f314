package client

import (
	"context"
	"fmt"
	"strings"
	"sync"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/frame"
	"github.com/warden/warden/internal/requests"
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
	// complete means that neither side has more frames to send for the request.
	complete bool
}

// A source supplies a connection that can carry a request.
type source func(context.Context, proto.Payload) (*conn, error)

// frameBuffers saves an allocation for each piece in a stream of Input requests.
var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// begin sends a request. The caller must end the exchange.
func (c *Client) begin(ctx context.Context, request proto.Payload, from source) (*exchange, error) {
	buffer := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(buffer)
	spec, containerID := requests.For(request), ""
	if spec.Target == requests.Container {
		containerID = c.containerID
	}
	if err := check(request, containerID); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		cn, err := from(ctx, request)
		if err != nil {
			return nil, err
		}
		x := c.watch(ctx, cn, spec.Type)
		if err = x.send(buffer, request, containerID); err == nil {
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

// check refuses what no server would accept, before a connection is made for it.
func check(request proto.Payload, containerID string) error {
	kind, err := proto.TypeOf(request)
	if err != nil {
		return fault.Invalid.Wrap(err)
	}
	if name := request.ProtoReflect().Descriptor().Name(); !strings.HasSuffix(string(name), "Request") {
		return fault.Invalid.Errorf("%s is not a request", name)
	}
	if err := protobuf.CheckInitialized(request); err != nil {
		return fault.Invalid.Errorf("encode %s: %w", kind, err)
	}
	if size := frame.EnvelopeSize(int32(kind), containerID, protobuf.Size(request)); size > proto.MaxRequestSize {
		return fault.Invalid.Errorf("%w: the %s request has %d bytes and the limit is %d", proto.ErrFrameTooLarge, kind, size, proto.MaxRequestSize)
	}
	return nil
}

// send encodes a request in buffer and writes it.
func (x *exchange) send(buffer *[]byte, request proto.Payload, containerID string) (err error) {
	if !x.conn.features.Has(feature.ContainerIDs) {
		containerID = ""
	}
	if *buffer, err = frame.Append((*buffer)[:0], int32(x.kind), containerID, request); err != nil {
		return err
	}
	return x.write(*buffer)
}

func (x *exchange) write(b []byte) error {
	if _, err := x.conn.socket.Write(b); err != nil {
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
		return none, newError(refusal.GetMessage(), refusal.GetData(), refusal.GetCode(), refusal.GetSubject())
	}
	return response.(R), nil // the type number has been checked
}

// end keeps the connection for another request if this one has finished cleanly.
func (x *exchange) end() {
	if x.unwatch() && x.complete {
		x.client.release(x.conn)
	} else {
		x.client.discard(x.conn)
	}
}
