//go:build !guest

package integration_test

import (
	"io"
	"testing"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

func TestErrorCodes(t *testing.T) {
	h := harness.Start(t, noWarm())
	c, ctx := h.Client(), h.Context()
	hello := func(required compat.Features) *proto.HelloRequest {
		return &proto.HelloRequest{Supported: feature.ToWire(feature.All()), Required: feature.ToWire(required)}
	}
	t.Run("faults in the protocol", func(t *testing.T) {
		for frame, want := range map[string]string{
			"nonsense\r\n":                  "invalid",
			"99999999\r\n":                  "invalid",
			"4\r\n\x08\x0e\x12\x00\r\n":     "invalid", // an Info without a handle
			"4\r\n\x08\x64\x12\x00\r\n":     "invalid", // a second Hello
			"5\r\n\x08\xff\x7f\x12\x00\r\n": "unsupported",
		} {
			conn := h.For(t).Connect()
			conn.Call(hello(nil))
			must(io.WriteString(conn, frame))(t)
			if got := conn.Receive().(*proto.ErrorResponse); got.GetCode() != want {
				t.Errorf("%q: got %v, want %s", frame, got, want)
			}
		}
		got := h.For(t).Connect().Call(hello(compat.Features{60: "time-travel"})).(*proto.ErrorResponse)
		if got.GetCode() != "unsupported" || got.GetSubject() != "feature" {
			t.Errorf("a refused Hello got %v", got)
		}
	})

	t.Run("only clients that ask get codes", func(t *testing.T) {
		request := &proto.BulkInfoRequest{Handles: []string{"nope"}}
		if entry := must(c.BulkInfo(ctx, request))(t)[0]; entry.GetErrorCode() != "not_found" || entry.GetErrorSubject() != "container" {
			t.Errorf("got %v", entry)
		}
		silent, released := h.For(t).Connect(), h.For(t).Connect()
		released.Call(&proto.HelloRequest{Supported: feature.ToWire(feature.Of(feature.Base, feature.BulkInfo))})
		for _, conn := range []*harness.Conn{silent, released} {
			if got := conn.Call(&proto.InfoRequest{Handle: new("nope")}).(*proto.ErrorResponse); got.Code != nil || got.Subject != nil {
				t.Errorf("got %v", got)
			}
			if got := conn.Call(request).(*proto.BulkInfoResponse).GetContainers()[0]; got.ErrorCode != nil || got.ErrorSubject != nil {
				t.Errorf("got %v", got)
			}
		}
	})
}
