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

	"github.com/warden/warden/internal/feature"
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
	cn, hello, err := opening[*proto.HelloResponse](ctx, c, &proto.HelloRequest{
		Supported: feature.ToWire(offer().Supported),
		Required:  feature.ToWire(offer().Required),
		Software:  new(software()),
	})
	if predatesHello(err) {
		// The Ping tells an old server from one that drops or refuses everything.
		if cn, _, err = opening[*proto.PingResponse](ctx, c, &proto.PingRequest{}); err == nil {
			cn.features = feature.Legacy()
		}
		return cn, err
	} else if err != nil {
		return nil, err
	}
	theirs := feature.Offer{Supported: feature.FromWire(hello.GetSupported()), Required: feature.FromWire(hello.GetRequired())}
	cn.hello = hello
	if cn.features, err = feature.Negotiate(feature.Client, offer(), feature.Server, theirs); err != nil {
		c.discard(cn)
		return nil, &Error{Message: err.Error(), Advice: "upgrade the side that lacks it"}
	}
	return cn, nil
}

// opening dials and makes the connection's first request.
func opening[R proto.Payload](ctx context.Context, c *Client, request proto.Payload) (cn *conn, response R, err error) {
	kind, frame, err := encode(nil, request)
	if err != nil {
		return nil, response, err
	}
	if cn, err = c.dialTracked(ctx); err != nil {
		return nil, response, err
	}
	x := c.watch(ctx, cn, kind)
	// A server that turns a connection away says why and closes, which may fail
	// the write but leaves its reason to be read.
	if err = x.write(frame); err == nil || errors.Is(err, syscall.EPIPE) {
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
// never heard of it. The original drops the connection; others may refuse.
func predatesHello(err error) bool {
	if _, refused := errors.AsType[*Error](err); refused {
		return !errors.Is(err, ErrUnsupported)
	}
	return errors.Is(err, ErrDisconnected) && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET))
}

// admit refuses a request that the server would drop or, worse, serve in part:
// servers skip fields they do not know, such as the limits of a Create.
func (cn *conn) admit(request proto.Payload) error {
	const advice = "upgrade the server, or take the feature out of its server.disabled_features"
	if missing := feature.UsedBy(request).Minus(cn.features); len(missing) > 0 {
		return &Error{Message: feature.Unsupported(missing, "the server lacks it").Error(), Advice: advice}
	}
	if kind, _ := proto.TypeOf(request); cn.hello == nil && kind >= firstAddition {
		return &Error{Message: fmt.Sprintf("%v: the server does not know the %s request", ErrUnsupported, kind), Advice: "upgrade the server"}
	}
	return nil
}

func (cn *conn) greeting() *proto.HelloResponse {
	if cn.hello == nil {
		return &proto.HelloResponse{Supported: feature.ToWire(feature.Legacy())}
	}
	return protobuf.CloneOf(cn.hello)
}
