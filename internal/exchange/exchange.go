// Package exchange is what a hook sees of the connection that its request came on.
package exchange

import (
	"context"
	"io"
	"net"
	"os"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/proto"
)

// A Peer is the client's end of one request.
type Peer interface {
	// Features returns what the client and the server both speak.
	Features() compat.Features
	// Owner returns who the client is, or None if it is trusted with the host.
	Owner() owner.Owner
	// Context ends when the client hangs up.
	Context() context.Context
	// Wait is Context for a request that may last for ever. From this call on,
	// a drain closes the connection instead of waiting for the request.
	Wait() context.Context
	// UntilDrain is Context for a step that a drain must not wait for, such as a
	// download. It also ends when a drain begins, and the connection stays open.
	UntilDrain() context.Context
	// Send writes a frame ahead of the response.
	Send(proto.Payload) error
	// SendWith is Send with one more string field, whose content is not copied.
	SendWith(p proto.Payload, field protowire.Number, content []byte) error
	// SendFile is SendWith for content in a file whose bytes never change. Where
	// it can, the kernel passes them on without a copy.
	SendFile(p proto.Payload, field protowire.Number, file *os.File, offset int64, size int) error
	// Next takes the connection's next request, which the response then answers.
	Next() (proto.Payload, error)
	// Append adds a string field to the response without holding it in memory.
	Append(field protowire.Number, content *io.SectionReader)
	// Tunnel joins the connection to far once the response is sent, until either
	// ends or ctx does. It closes far.
	Tunnel(ctx context.Context, far *net.TCPConn)
	// Finally calls f when the exchange is over, and says whether the client
	// was sent the whole response.
	Finally(f func(delivered bool))
}
