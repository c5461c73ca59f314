package client_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

func TestCodesDecideWhatARefusalIs(t *testing.T) {
	kinds := map[string]error{
		"not_found": client.ErrNotFound, "already_exists": client.ErrAlreadyExists, "invalid": client.ErrInvalid,
		"wrong_state": client.ErrWrongState, "exhausted": client.ErrExhausted, "unavailable": client.ErrUnavailable,
		"unsupported": client.ErrUnsupported, "denied": client.ErrDenied, "internal": client.ErrInternal, "of_the_future": nil,
	}
	subjects := map[string]error{
		"container": client.ErrAboutContainer, "job": client.ErrAboutJob, "image": client.ErrAboutImage,
		"file": client.ErrAboutFile, "program": client.ErrAboutProgram, "port": client.ErrAboutPort,
		"network": client.ErrAboutNetwork, "feature": client.ErrAboutFeature, "depot": client.ErrAboutDepot, "": nil,
	}
	pairs := map[string]error{
		"not_found container": client.ErrUnknownHandle, "not_found job": client.ErrNoSuchJob,
		"already_exists container": client.ErrHandleTaken, "exhausted port": client.ErrNoPort,
		"exhausted network": client.ErrNoNetwork, "denied depot": client.ErrReadOnly,
		"never": client.ErrUnreachable, "never either": client.ErrDisconnected,
	}
	c, _ := connect(t, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		code, subject, _ := strings.Cut(request.(*proto.EchoRequest).GetMessage(), " ")
		// The text would mean something else, were it read.
		return []proto.Payload{&proto.ErrorResponse{Message: new("no such job"), Data: new("advice"), Code: &code, Subject: &subject}}
	}))
	for code := range kinds {
		for subject := range subjects {
			pair := code + " " + subject
			_, err := c.Echo(t.Context(), pair)
			want := client.Error{Message: "no such job", Advice: "advice", Code: code, Subject: subject}
			if got, ok := errors.AsType[*client.Error](err); !ok || *got != want {
				t.Errorf("%s came back as %#v", pair, err)
			}
			err = fmt.Errorf("wrapped: %w", err)
			if got := fault.ClassOf(err); got != fault.Kind(code).Of(fault.Subject(subject)) || fault.Advice(err) != "advice" {
				t.Errorf("%s has the class %v and the advice %q", pair, got, fault.Advice(err))
			}
			for _, targets := range []map[string]error{kinds, subjects, pairs} {
				for name, target := range targets {
					if want := name == code || name == subject || name == pair; target != nil && errors.Is(err, target) != want {
						t.Errorf("errors.Is(%s, %s) is %v", pair, name, !want)
					}
				}
			}
		}
	}
}

func TestErrorsMadeByCallersAreClassified(t *testing.T) {
	wantError(t, &client.Error{Message: "unknown handle"}, client.ErrUnknownHandle)
	wantError(t, client.ErrUnknownHandle, client.ErrNotFound)
	wantError(t, client.ErrDisconnected, client.ErrUnavailable)
	if errors.Is(client.ErrDisconnected, client.ErrUnreachable) || errors.Is(client.ErrNotFound, client.ErrUnknownHandle) {
		t.Error("an error matches a narrower one")
	}
}

func TestEntryError(t *testing.T) {
	wantError(t, client.EntryError(&proto.BulkInfoResponse_Entry{Info: &proto.InfoResponse{}}), nil)
	wantError(t, client.EntryError(&proto.BulkInfoResponse_Entry{Error: new("unknown handle")}), client.ErrUnknownHandle)
	wantError(t, client.EntryError(&proto.BulkInfoResponse_Entry{Error: new("unknown handle"), ErrorCode: new("denied")}), client.ErrDenied)
}

// onFirstHello answers the first Hello with frames, and is a current server afterwards.
func onFirstHello(frames ...proto.Payload) fakeserver.Handler {
	var answered atomic.Bool
	return func(request proto.Payload) []proto.Payload {
		switch request.(type) {
		case *proto.PingRequest:
			return []proto.Payload{&proto.PingResponse{}}
		case *proto.HelloRequest:
			if !answered.Swap(true) {
				return frames
			}
		}
		return fakeserver.Current(fakeserver.Reply(&proto.PauseResponse{}))(request)
	}
}

func TestARefusedHelloIsAnError(t *testing.T) {
	for want, reply := range map[error]*proto.ErrorResponse{
		client.ErrExhausted:   refusal("too many connections: the limit is 4096"),
		client.ErrInternal:    refusal("accept4: too many open files"),
		client.ErrUnavailable: {Message: new("not now"), Code: new("unavailable")},
	} {
		c, server := connect(t, onFirstHello(reply, nil))
		wantError(t, c.Pause(t.Context(), "web"), want)
		if sent := server.Requests(); len(sent) > 0 {
			t.Errorf("after %v the client sent %v", reply, sent)
		}
		wantError(t, c.Pause(t.Context(), "web"), nil)
	}
}

func TestADroppedHelloDoesNotMakeAServerOld(t *testing.T) {
	c, server := connect(t, onFirstHello(nil))
	wantError(t, c.Pause(t.Context(), "web"), nil)
	awaitOpen(t, server, 1)
}

func TestContainerIDsGoOnlyWhereTheyAreUnderstood(t *testing.T) {
	refuse := fakeserver.Reply(refusal("enough"))
	c, server := connect(t, fakeserver.Current(refuse))
	exact := c.WithContainerID("abc")
	send := func() {
		for _, err := range []error{
			exact.Destroy(t.Context(), "web"),
			exact.GetFiles(t.Context(), &proto.GetFilesRequest{Handle: new("web"), Path: new(".")}, nil),
			exact.RemoveImage(t.Context(), "not for a container"),
			c.Pause(t.Context(), "web"),
			exact.WithContainerID("").Resume(t.Context(), "web"),
		} {
			wantError(t, err, client.ErrInternal)
		}
	}
	send()
	if _, accepted := server.Connections(); accepted != 1 {
		t.Errorf("the clients took %d connections, want one between them", accepted)
	}
	server.Restart(fakeserver.Speaking(feature.All().Minus(feature.Of(feature.ContainerIDs)), refuse))
	awaitOpen(t, server, 0)
	send()
	if got, want := server.Preconditions(), []string{"Destroy abc", "GetFiles abc"}; !slices.Equal(got, want) {
		t.Errorf("the server saw %q, want %q", got, want)
	}
}
