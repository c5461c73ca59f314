package client_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/compat"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

func connect(t *testing.T, handler fakeserver.Handler) (*client.Client, *fakeserver.Server) {
	server := fakeserver.Start(t, handler)
	c := client.New(server.Socket)
	t.Cleanup(func() { _ = c.Close() })
	return c, server
}

// echo answers Echo, and nothing else ever.
func echo(request proto.Payload) []proto.Payload {
	if r, ok := request.(*proto.EchoRequest); ok {
		return []proto.Payload{&proto.EchoResponse{Message: r.Message}}
	}
	return nil
}

func refusal(message string) *proto.ErrorResponse {
	return &proto.ErrorResponse{Message: &message, Data: new("try this")}
}

func mustEcho(t *testing.T, c *client.Client, text string) {
	t.Helper()
	if got, err := c.Echo(t.Context(), text); got != text || err != nil {
		t.Errorf("Echo gave %q, %v; want %q", got, err, text)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v, want %v", got, want)
	}
}

func awaitOpen(t *testing.T, server *fakeserver.Server, want int) {
	t.Helper()
	harness.WaitFor(t, fmt.Sprint(want, " open connections"), func() bool { open, _ := server.Connections(); return open == want })
}

// pendingLink starts a Link that the server never answers.
func pendingLink(ctx context.Context, t *testing.T, c *client.Client, server *fakeserver.Server) <-chan error {
	before, result := len(server.Requests()), make(chan error, 1)
	go func() { _, err := c.Link(ctx, "web", 1); result <- err }()
	harness.WaitFor(t, "the Link to arrive", func() bool { return len(server.Requests()) > before })
	return result
}

func TestWhatDoCannotSendHasAMethod(t *testing.T) {
	for _, spec := range requests.All() {
		if _, ok := reflect.TypeFor[*client.Client]().MethodByName(spec.Type.String()); !ok && (spec.Stream != requests.NoStream || spec.Handshake) {
			t.Errorf("no method for %s", spec.Type)
		}
	}
}

func TestRefusalsWithoutCodesAreClassified(t *testing.T) {
	texts := map[error]string{
		client.ErrUnknownHandle: "unknown handle",
		client.ErrNoSuchJob:     "no such job",
		client.ErrHandleTaken:   "container with handle: unknown handle already exists.",
		client.ErrWrongState:    "Container state must be one of 'active', current state is 'stopped'",
		client.ErrNoPort:        "no port available",
		client.ErrNoNetwork:     "Could not acquire network",
		client.ErrUnsupported:   feature.Unsupported(feature.Of(feature.Pause), "it is disabled").Error(),
		client.ErrReadOnly:      "read-only: the depot is newer",
		nil:                     "open /no such job: input/output error",
	}
	c, server := connect(t, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		return []proto.Payload{refusal(request.(*proto.EchoRequest).GetMessage())}
	}))
	for _, text := range texts {
		_, err := c.Echo(t.Context(), text)
		if got, ok := errors.AsType[*client.Error](err); !ok || got.Error() != text || got.Advice != "try this" {
			t.Errorf("%q came back as %#v", text, err)
		}
		for class, its := range texts {
			if class != nil && errors.Is(err, class) != (its == text) {
				t.Errorf("errors.Is(%q, %q) is %v", text, class, its != text)
			}
		}
	}
	if _, accepted := server.Connections(); accepted != 1 {
		t.Errorf("refusals cost %d connections", accepted)
	}
}

func TestConcurrentRequestsGetTheirOwnAnswers(t *testing.T) {
	c, server := connect(t, fakeserver.Current(echo))
	pendingLink(t.Context(), t, c, server)
	var wg sync.WaitGroup
	for worker := range 16 {
		wg.Go(func() {
			for i := range 20 {
				mustEcho(t, c, fmt.Sprint(worker, "\xff\r\n", i))
			}
		})
	}
	wg.Wait()
	if _, accepted := server.Connections(); accepted > 17 {
		t.Errorf("17 callers took %d connections", accepted)
	}
}

func TestCancellingDropsOnlyThatConnection(t *testing.T) {
	c, server := connect(t, fakeserver.Current(echo))
	ctx, cancel := context.WithCancel(t.Context())
	link := pendingLink(ctx, t, c, server)
	mustEcho(t, c, "meanwhile")
	cancel()
	wantError(t, <-link, context.Canceled)
	awaitOpen(t, server, 1)
	wantError(t, c.Destroy(ctx, "web"), context.Canceled)
	mustEcho(t, c, "afterwards")
	if got := server.Requests(); len(got) != 3 {
		t.Errorf("a request with an ended context was sent: %v", got)
	}
}

func TestClosingLetsGoOfTheServer(t *testing.T) {
	c, server := connect(t, fakeserver.Current(echo))
	link := pendingLink(t.Context(), t, c, server)
	mustEcho(t, c, "leaves an idle connection")
	c.CloseIdle()
	awaitOpen(t, server, 1)
	mustEcho(t, c, "still usable")

	wantError(t, errors.Join(c.Close(), c.Close()), nil)
	awaitOpen(t, server, 0)
	wantError(t, <-link, net.ErrClosed)
	wantError(t, c.Ping(t.Context()), net.ErrClosed)
}

func TestRestartBreaksOnlyRequestsInFlight(t *testing.T) {
	c, server := connect(t, fakeserver.Current(echo))
	link := pendingLink(t.Context(), t, c, server)
	mustEcho(t, c, "before")
	server.Restart(fakeserver.Current(echo))
	wantError(t, <-link, client.ErrDisconnected)
	awaitOpen(t, server, 0)
	mustEcho(t, c, "after")
	if got := server.Requests(); len(got) != 3 {
		t.Errorf("a request was repeated: %v", got)
	}
}

func TestNoServer(t *testing.T) {
	err := client.New(t.TempDir() + "/none").Ping(t.Context())
	wantError(t, err, client.ErrUnreachable)
	wantError(t, err, fs.ErrNotExist)
}

func TestWrongAnswerEndsTheConnection(t *testing.T) {
	c, server := connect(t, fakeserver.Current(fakeserver.Reply(&proto.ListResponse{})))
	if err := c.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "answered Ping with List") {
		t.Errorf("got %v", err)
	}
	awaitOpen(t, server, 0)
}

func TestBadRequestsAreNotSent(t *testing.T) {
	c, server := connect(t, fakeserver.Current(echo))
	for want, request := range map[string]proto.Payload{
		"use Client.Stream":    &proto.StreamRequest{},
		"is not a request":     &proto.PingResponse{},
		"unknown message type": &proto.Label{},
		"handle":               &proto.InfoRequest{},
		"frame too large":      &proto.EchoRequest{Message: new(strings.Repeat("x", proto.MaxRequestSize))},
	} {
		if _, err := c.Do(t.Context(), request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%T: got %v, want %q", request, err, want)
		}
	}
	if _, accepted := server.Connections(); accepted != 0 {
		t.Errorf("made %d connections", accepted)
	}
}

func TestServersWithoutHello(t *testing.T) {
	refusing := func(request proto.Payload) []proto.Payload {
		if _, ok := request.(*proto.HelloRequest); ok {
			return []proto.Payload{refusal("unknown message type 100")}
		}
		return fakeserver.Original(echo)(request)
	}
	for name, handler := range map[string]fakeserver.Handler{"hangs up": fakeserver.Original(echo), "refuses": refusing} {
		t.Run(name, func(t *testing.T) {
			c, server := connect(t, handler)
			mustEcho(t, c, "hello")
			if hello, err := c.Hello(t.Context()); err != nil || hello.Software != nil || len(hello.GetSupported()) != 1 {
				t.Errorf("Hello gave %v, %v", hello, err)
			}
			_, err := c.Create(t.Context(), &proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(1))}})
			if !errors.Is(err, client.ErrUnsupported) || !strings.Contains(err.Error(), "atomic-create") {
				t.Errorf("a Create whose limits would be ignored gave %v", err)
			}
			_, err = c.Features(t.Context())
			wantError(t, err, client.ErrUnsupported)

			server.Restart(fakeserver.Current(fakeserver.Reply(&proto.PauseResponse{})))
			wantError(t, c.Pause(t.Context(), "upgraded"), nil)
		})
	}
}

func TestFallbackDoesNotHideAFailure(t *testing.T) {
	c, server := connect(t, fakeserver.Reply(refusal("too many connections"), nil))
	if err := c.Pause(t.Context(), "web"); err == nil || err.Error() != "too many connections" {
		t.Errorf("got %v", err)
	}
	server.Restart(fakeserver.Reply(nil))
	wantError(t, c.Pause(t.Context(), "web"), client.ErrDisconnected)
}

func TestMissingFeaturesAreNamed(t *testing.T) {
	future := compat.Features{60: "teleport"}
	for want, handler := range map[string]fakeserver.Handler{
		`"pause" (9): the server lacks it`:        fakeserver.Speaking(feature.Legacy(), echo),
		`"base" (1): the client requires it`:      fakeserver.Speaking(future, echo),
		`"teleport" (60): the server requires it`: fakeserver.Reply(&proto.HelloResponse{Required: feature.ToWire(future)}),
		`"teleport" (60): said the server`:        fakeserver.Reply(refusal(feature.Unsupported(future, "said the server").Error()), nil),
	} {
		c, server := connect(t, handler)
		if err := c.Pause(t.Context(), "web"); !errors.Is(err, client.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if got := server.Requests(); len(got) > 0 {
			t.Errorf("%s: sent %v", want, got)
		}
	}
}
