package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/proto"
)

// firstAddition is the lowest type number that the original server lacks.
const firstAddition = proto.Message_Hello

var offer = sync.OnceValue(func() feature.Offer { return feature.Policy(feature.All(), feature.Server) })

// software lets an operator tell which program holds a connection.
var software = sync.OnceValue(func() string {
	program, _ := os.Executable() // without it, the version still says something
	return filepath.Base(program) + " (warden client " + version.String() + ")"
})

// negotiate opens a connection and learns what its server speaks. The outcome
// is not remembered beyond the connection, because servers get replaced.
func (c *Client) negotiate(ctx context.Context) (*conn, error) {
	cn, err := c.openWithHello(ctx)
	if !predatesHello(err) {
		return cn, err
	}
	// A Ping tells an old server from one that drops every connection.
	plain, _, err := opening[*proto.PingResponse](ctx, c, &proto.PingRequest{})
	if err != nil {
		return nil, err
	}
	// A current server may have dropped the first Hello because it was restarting
	// or overloaded. It has just answered, so it would answer a second Hello.
	if cn, err = c.openWithHello(ctx); !predatesHello(err) {
		c.discard(plain)
		return cn, err
	}
	plain.features = feature.Legacy()
	return plain, nil
}

func (c *Client) openWithHello(ctx context.Context) (*conn, error) {
	cn, hello, err := opening[*proto.HelloResponse](ctx, c, &proto.HelloRequest{
		Supported: feature.ToWire(offer().Supported),
		Required:  feature.ToWire(offer().Required),
		Software:  new(software()),
	})
	if err != nil {
		return nil, err
	}
	theirs := feature.Offer{Supported: feature.FromWire(hello.GetSupported()), Required: feature.FromWire(hello.GetRequired())}
	cn.hello = hello
	if cn.features, err = feature.Negotiate(feature.Client, offer(), feature.Server, theirs); err != nil {
		c.discard(cn)
		return nil, unsupported(err.Error(), "upgrade the side that lacks it")
	}
	return cn, nil
}

// opening dials and makes the connection's first request.
func opening[R proto.Payload](ctx context.Context, c *Client, request proto.Payload) (cn *conn, response R, err error) {
	if cn, err = c.dialTracked(ctx); err != nil {
		return nil, response, err
	}
	x := c.watch(ctx, cn, requests.For(request).Type)
	// A server that turns a connection away says why and closes, which may fail
	// the write but leaves its reason to be read.
	if err = x.send(new([]byte), request, ""); err == nil || errors.Is(err, syscall.EPIPE) {
		response, err = receive[R](x)
	}
	if !x.unwatch() {
		err = ctx.Err()
	}
	if err != nil {
		c.discard(cn)
		return nil, response, err
	}
	return cn, response, nil
}

// predatesHello reports whether Hello failed as it does on a server that has
// never heard of it. The original drops the connection. Any refusal but that of
// an unknown type, such as "too many connections", says nothing about its age.
func predatesHello(err error) bool {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.class() == unknownType
	}
	return errors.Is(err, ErrDisconnected) && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET))
}

// admit refuses a request that the server would drop or, worse, serve in part:
// servers skip fields they do not know, such as the limits of a Create.
func (cn *conn) admit(request proto.Payload) error {
	const advice = "upgrade the server, or take the feature out of its server.disabled_features"
	if missing := feature.UsedBy(request).Minus(cn.features); len(missing) > 0 {
		return unsupported(feature.Unsupported(missing, "the server lacks it").Error(), advice)
	}
	if kind, _ := proto.TypeOf(request); cn.hello == nil && kind >= firstAddition {
		return unsupported(fmt.Sprintf("%v: the server does not know the %s request", ErrUnsupported, kind), "upgrade the server")
	}
	return nil
}

func unsupported(message, advice string) *Error {
	return newError(message, advice, string(fault.Unsupported), string(fault.Feature))
}

func (cn *conn) greeting() *proto.HelloResponse {
	if cn.hello == nil {
		return &proto.HelloResponse{Supported: feature.ToWire(feature.Legacy())}
	}
	return protobuf.CloneOf(cn.hello)
}
