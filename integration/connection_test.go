//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

func mustBeClosed(t *testing.T, conn *harness.Conn) {
	t.Helper()
	if reply, err := conn.TryReceive(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection is open: %v, %v", reply, err)
	}
}

func TestPipelining(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	conn := h.Connect()
	// Far more than the sockets' buffers hold, all sent before any is read.
	requests := []proto.Payload{&proto.CreateRequest{Handle: new("c")}, &proto.RunRequest{Handle: new("c"), Script: new("echo ran")}}
	padding := strings.Repeat("\xff", 1000)
	for i := range 3000 {
		requests = append(requests, &proto.EchoRequest{Message: new(strconv.Itoa(i) + padding)})
	}
	conn.Send(requests...)
	mustDo(t, conn.Conn.(*net.UnixConn).CloseWrite())

	conn.Receive()
	if ran, _ := conn.Receive().(*proto.RunResponse); ran.GetStdout() != "ran\n" {
		t.Fatalf("Run got %v", ran)
	}
	for i := range 3000 {
		if echo, _ := conn.Receive().(*proto.EchoResponse); echo.GetMessage() != strconv.Itoa(i)+padding {
			t.Fatalf("reply %d is %.20q", i, echo.GetMessage())
		}
	}
	mustBeClosed(t, conn)
}

func TestRequestsOfAClientThatLeftStillRun(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, conn := h.Create(nil), h.Connect()
	job := c.Spawn("exec sleep 1000")
	// The Link never ends by itself, and the Echos fill the queue behind it.
	echo := &proto.EchoRequest{Message: new(strings.Repeat("x", 8<<20))}
	conn.Send(&proto.LinkRequest{Handle: &c.Handle, JobId: &job}, echo, echo, echo, echo, &proto.DestroyRequest{Handle: &c.Handle})
	mustDo(t, conn.Close())
	awaitNoLeftovers(t, h, c.Handle)
}

func TestBadFramesCloseTheConnection(t *testing.T) {
	h := harness.Start(t, noWarm())
	bystander := h.Connect()
	for input, want := range map[string]string{
		"GET / HTTP/1.1\r\n":       "bad frame",
		"-4\r\n":                   "bad frame",
		"4\n":                      "bad frame",
		"4\r\n\x08\x5b\x12\x00XX":  "no CRLF",
		"2\r\n\x08\x5b\r\n":        "needs a type and a payload",
		"16777217\r\n":             "the limit is 16777216 bytes",
		strings.Repeat("9", 10000): "frame too large",
	} {
		conn := h.Connect()
		conn.Send(&proto.PingRequest{})
		must(io.WriteString(conn, input))(t)
		if _, ok := conn.Receive().(*proto.PingResponse); !ok {
			t.Errorf("%.20q: the request before it was not answered", input)
		}
		mustRefuse(t, conn.Receive(), want)
		mustBeClosed(t, conn)
	}
	mustPing(t, bystander)
}

func TestBadRequestsLeaveTheConnectionOpen(t *testing.T) {
	h := harness.Start(t, noWarm())
	conn := h.Connect()
	for envelope, want := range map[string]string{
		"\x08\x63\x12\x00":         "unknown message type 99",
		"\x08\x01\x12\x00":         "unknown message type 1",
		"\x08\x0e\x12\x00":         "handle",
		"\x08\x0e\x12\x02\x0a\x7f": "invalid InfoRequest",
		"\x08\x0b\x12\x82\x80\x08" + strings.Repeat("\x0a\x00", 1<<16+1): "too many fields",
	} {
		must(fmt.Fprintf(conn, "%d\r\n%s\r\n", len(envelope), envelope))(t)
		mustRefuse(t, conn.Receive(), want)
	}
	if refusal := mustRefuse(t, conn.Call(&proto.InfoRequest{Handle: new("x")}), ""); refusal.GetMessage() != "unknown handle" || refusal.GetData() == "" {
		t.Errorf("the refusal is %v", refusal)
	}
	large := strings.Repeat("x", proto.MaxRequestSize-16)
	if echo, _ := conn.Call(&proto.EchoRequest{Message: &large}).(*proto.EchoResponse); echo.GetMessage() != large {
		t.Error("the largest frame did not come back")
	}
}

func TestClientThatStopsReadingIsNoLongerRead(t *testing.T) {
	h := harness.Start(t, noWarm())
	conn := h.Connect()
	frame := must(proto.AppendFrame(nil, &proto.EchoRequest{Message: new(strings.Repeat("x", 1<<20))}))(t)
	for sent := 0; ; sent++ {
		if sent > 40 {
			t.Fatal("the server took in more than its limit of 32 MiB")
		}
		// A slow server can only end this early, never fail it.
		mustDo(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := conn.Write(frame); errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
	}
	mustPing(t, h.Connect())
	h.Drain()
}

func TestConnectionLimit(t *testing.T) {
	h := harness.Start(t, noWarm())
	var last *harness.Conn
	// The harness's own first connection may not have been seen to close yet.
	for range 4095 {
		last = h.Connect()
	}
	mustPing(t, last)
	h.Connect()
	h.Connect()
	mustRefuse(t, h.Connect().Call(&proto.PingRequest{}), "too many connections")
	refusal := h.Connect().Call(&proto.HelloRequest{Supported: feature.ToWire(feature.All())})
	if got, ok := refusal.(*proto.ErrorResponse); !ok || got.GetCode() != "exhausted" {
		t.Errorf("a Hello past the limit got %v", refusal)
	}
	mustPing(t, last)
	h.Restart()
}

func TestSlowRequestDelaysNoOther(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	slow, other := h.Create(nil), h.Create(nil)
	marker := harness.TempDir(t) + "/hanging"
	undo := h.Shim("iptables-restore", fmt.Sprintf(`touch %[1]s; while [ -e %[1]s ]; do sleep 0.05; done; exec "$REAL" "$@"`, marker))
	conn := h.Connect()
	conn.Send(&proto.NetInRequest{Handle: &slow.Handle})
	harness.WaitFor(t, "iptables to hang", func() bool { _, err := os.Stat(marker); return err == nil })

	mustPing(t, h.Connect())
	slow.Info()
	slow.Output("true")
	other.Output("true")
	other.Destroy()
	h.Create(nil)
	undo()
	mustDo(t, os.Remove(marker))
	conn.Receive()
}
