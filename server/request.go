package server

import (
	"context"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A request is a connection in the course of one request, as hooks see it.
type request struct {
	*connection
	appended []bulkField
	finally  []func(delivered bool)
}

var errDraining = fault.Unavailable.New("the server is shutting down", "send the request again when it is back")

var _ exchange.Peer = (*request)(nil)

func (x *request) Features() compat.Features  { return x.greeting.Load().features }
func (x *request) Owner() owner.Owner         { return x.owner }
func (x *request) Context() context.Context   { return x.ctx }
func (x *request) Send(p proto.Payload) error { return x.write(p) }

func (x *request) SendWith(p proto.Payload, field protowire.Number, content []byte) error {
	return x.writeAround(p, field, content)
}

func (x *request) Wait() context.Context {
	if t := x.turn.Load(); t != nil {
		t.waiting.Store(true)
	}
	stop := context.AfterFunc(x.server.draining, x.hangUp)
	x.Finally(func(bool) { stop() })
	return x.ctx
}

func (x *request) UntilDrain() context.Context {
	ctx, cancel := context.WithCancelCause(x.ctx)
	stop := context.AfterFunc(x.server.draining, func() { cancel(errDraining) })
	x.Finally(func(bool) { stop(); cancel(nil) })
	return ctx
}

func (x *request) Next() (proto.Payload, error) {
	message, err := x.input.next(lastChance)
	if err != nil {
		x.last.Store(true)
		return nil, err
	}
	return x.read(message)
}

func (x *request) Append(field protowire.Number, content *io.SectionReader) {
	x.appended = append(x.appended, bulkField{field, content})
}

func (x *request) Finally(f func(delivered bool)) { x.finally = append(x.finally, f) }

func (x *request) finish(delivered bool) {
	for _, f := range slices.Backward(x.finally) {
		f(delivered)
	}
}
