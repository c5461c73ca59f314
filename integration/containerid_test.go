//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// callWithID sends an envelope that protobuf itself has encoded.
func callWithID(t *testing.T, conn *harness.Conn, request proto.Payload, id string) proto.Payload {
	envelope := must(protobuf.Marshal(&proto.Message{
		Type: new(requests.For(request).Type), Payload: must(protobuf.Marshal(request))(t), ContainerId: &id,
	}))(t)
	must(fmt.Fprintf(conn, "%d\r\n%s\r\n", len(envelope), envelope))(t)
	return conn.Receive()
}

func TestContainerIDs(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, ctx, web := h.Client(), h.Context(), new("web")
	events := must(c.Events(ctx, nil))(t)
	create := func() string {
		return must(c.Create(ctx, &proto.CreateRequest{Handle: web}))(t).GetContainerId()
	}
	old := create()
	mustDo(t, c.WithContainerID(old).Destroy(ctx, *web))
	id := create()

	t.Run("replies tell the id", func(t *testing.T) {
		info := must(c.Info(ctx, *web))(t)
		if id == old || filepath.Base(info.GetContainerPath()) != id {
			t.Fatalf("the ids are %q and %q, and the second container is in %s", old, id, info.GetContainerPath())
		}
		for source, got := range map[string]*proto.InfoResponse{
			"Info":     info,
			"BulkInfo": must(c.BulkInfo(ctx, nil))(t)[0].GetInfo(),
			"Run":      must(c.Run(ctx, &proto.RunRequest{Handle: web, Script: new("")}))(t).GetInfo(),
		} {
			if got.GetContainerId() != id {
				t.Errorf("%s tells the id %q, want %q", source, got.GetContainerId(), id)
			}
		}
		for _, want := range []string{"create " + old, "destroy " + old, "create " + id, "exit " + id} {
			event := must(events.Next())(t)
			if event.GetType() == "stop" {
				event = must(events.Next())(t)
			}
			if got := event.GetType() + " " + event.GetContainerId(); got != want {
				t.Errorf("got the event %q, want %q", got, want)
			}
		}
	})

	t.Run("the original's clients are not told", func(t *testing.T) {
		conn, listener := h.For(t).Connect(), h.For(t).Connect()
		listener.Call(&proto.EventsRequest{})
		replies := []proto.Payload{
			conn.Call(&proto.CreateRequest{Handle: new("plain")}), listener.Receive(),
			conn.Call(&proto.InfoRequest{Handle: web}), conn.Call(&proto.BulkInfoRequest{}),
			conn.Call(&proto.RunRequest{Handle: web, Script: new("")}),
		}
		for _, reply := range replies {
			if _, refused := reply.(*proto.ErrorResponse); refused || strings.Contains(fmt.Sprint(reply), "container_id") {
				t.Errorf("got %v", reply)
			}
		}
	})

	t.Run("no request reaches a container with another id", func(t *testing.T) {
		stale := c.WithContainerID(old)
		_, info := stale.Info(ctx, *web)
		_, run := stale.Run(ctx, &proto.RunRequest{Handle: web, Script: new("touch ran")})
		_, attach := stale.Attach(ctx, *web, 1, &client.Output{})
		for _, err := range []error{
			info, run, attach, stale.Pause(ctx, *web), stale.Destroy(ctx, *web),
			stale.PutFiles(ctx, &proto.PutFilesRequest{Handle: web, Path: new(".")}, strings.NewReader("")),
			stale.GetFiles(ctx, &proto.GetFilesRequest{Handle: web, Path: new(".")}, io.Discard),
		} {
			if !errors.Is(err, client.ErrUnknownHandle) {
				t.Errorf("got %v, want an unknown handle", err)
			}
		}
		if got := h.For(t).Ctl("rm", "web", "--container_id", old); got.Status != 1 || !strings.Contains(got.Stderr, "unknown handle") {
			t.Errorf("wardenctl: %v", got)
		}
		if got := must(c.WithContainerID(id).Run(ctx, &proto.RunRequest{Handle: web, Script: new("ls ran")}))(t); got.GetExitStatus() == 0 {
			t.Errorf("the refused script ran: %v", got)
		}
	})

	t.Run("an id is never ignored", func(t *testing.T) {
		h := h.For(t)
		mustRefuse(t, callWithID(t, h.Connect(), &proto.DestroyRequest{Handle: web}, old), "unknown handle")
		mustRefuse(t, callWithID(t, h.Connect(), &proto.DestroyRequest{Handle: web}, ""), "unknown handle")
		mustRefuse(t, callWithID(t, h.Connect(), &proto.EventsRequest{Handle: web}, id), "container_id")
	})

	h.Restart(without("container-ids"))
	mustRefuse(t, callWithID(t, h.Connect(), &proto.DestroyRequest{Handle: web}, id), `unsupported feature "container-ids"`)
	if info := must(c.WithContainerID(id).Info(ctx, *web))(t); info.ContainerId != nil {
		t.Errorf("a server without the feature told the id: %v", info)
	}
	h.Restart(without())
	mustDo(t, c.WithContainerID(id).Destroy(ctx, *web))
}
