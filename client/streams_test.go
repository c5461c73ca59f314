package client_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

var scriptOutput = fakeserver.Reply(
	&proto.StreamResponse{Name: new("stdout"), Data: new("a\xff")},
	&proto.StreamResponse{Name: new("stderr"), Data: new("oops")},
	&proto.StreamResponse{Name: new("stdout"), Data: new("b")},
	&proto.StreamResponse{ExitStatus: new(uint32(0))},
)

func TestStream(t *testing.T) {
	c, _ := connect(t, fakeserver.Current(scriptOutput))
	var stdout, stderr strings.Builder
	last, err := c.Stream(t.Context(), "web", 1, &stdout, &stderr)
	if err != nil || last.ExitStatus == nil || stdout.String() != "a\xffb" || stderr.String() != "oops" {
		t.Errorf("got %v, %v, %q, %q", last, err, &stdout, &stderr)
	}
	_, err = c.Stream(t.Context(), "web", 1, nil, nil)
	wantError(t, err, nil)
}

func TestAbandonedStreamIsNotReused(t *testing.T) {
	c, server := connect(t, fakeserver.Current(scriptOutput))
	r, w := io.Pipe()
	_ = r.Close()
	_, err := c.Stream(t.Context(), "web", 1, w, nil)
	wantError(t, err, io.ErrClosedPipe)
	awaitOpen(t, server, 0)
}

func TestAttachResumesWhereItBrokeOff(t *testing.T) {
	c, server := connect(t, fakeserver.Current(fakeserver.Reply(
		&proto.AttachResponse{Stdout: []byte("tail"), Offset: new(uint64(100))},
		&proto.AttachResponse{Stderr: []byte("ignored"), Offset: new(uint64(0))},
		nil)))
	var stdout strings.Builder
	out := &client.Output{Stdout: &stdout}
	_, err := c.Attach(t.Context(), "web", 1, out)
	wantError(t, err, client.ErrDisconnected)

	server.Restart(fakeserver.Current(fakeserver.Reply(
		&proto.AttachResponse{Stdout: []byte("!"), Offset: new(uint64(104))},
		&proto.AttachResponse{Exit: &proto.ExitStatus{Signal: new(uint32(9))}})))
	if exit, err := c.Attach(t.Context(), "web", 1, out); exit.GetSignal() != 9 || stdout.String() != "tail!" {
		t.Errorf("got %v, %v, %q", exit, err, &stdout)
	}
	if again := server.Requests()[1].(*proto.AttachRequest); again.GetStdoutOffset() != 104 || again.GetStderrOffset() != 7 {
		t.Errorf("asked again with %v", again)
	}
}

func TestInputIsSentInPieces(t *testing.T) {
	c, server := connect(t, fakeserver.Current(fakeserver.Reply(&proto.InputResponse{})))
	data := bytes.Repeat([]byte("0123456789"), 200_000)
	w := c.Input(t.Context(), "web", 1)
	if n, err := w.Write(data); n != len(data) || errors.Join(err, w.Close()) != nil {
		t.Fatalf("wrote %d, %v", n, err)
	}
	var got []byte
	requests := server.Requests()
	for i, request := range requests {
		piece := request.(*proto.InputRequest)
		if got = append(got, piece.GetData()...); piece.GetClose() != (i == len(requests)-1) {
			t.Errorf("piece %d of %d has close %v", i, len(requests), piece.GetClose())
		}
	}
	if !bytes.Equal(got, data) || len(requests) < 3 {
		t.Errorf("%d bytes arrived in %d pieces", len(got), len(requests))
	}

	server.Restart(fakeserver.Current(fakeserver.Reply(&proto.InputResponse{Closed: new(true)})))
	_, err := w.Write([]byte("unwanted"))
	wantError(t, err, io.ErrClosedPipe)
}

func TestPutFiles(t *testing.T) {
	request := &proto.PutFilesRequest{Handle: new("web"), Path: new("/app"), Privileged: new(true)}
	for _, size := range []int{0, 1, 512 << 10, 1<<20 + 1} {
		c, server := connect(t, fakeserver.Current(fakeserver.Reply(&proto.PutFilesResponse{})))
		data := bytes.Repeat([]byte{7}, size)
		wantError(t, c.PutFiles(t.Context(), request, iotest.HalfReader(bytes.NewReader(data))), nil)
		var got []byte
		requests := server.Requests()
		for i, r := range requests {
			piece := r.(*proto.PutFilesRequest)
			got = append(got, piece.GetData()...)
			if (piece.GetPath() == "/app" && piece.GetPrivileged()) != (i == 0) || piece.GetEnd() != (i == len(requests)-1) {
				t.Errorf("size %d: piece %d has path %q and end %v", size, i, piece.GetPath(), piece.GetEnd())
			}
		}
		if !bytes.Equal(got, data) {
			t.Errorf("%d of %d bytes arrived", len(got), size)
		}
	}
}

func TestPutFilesNeverEndsABrokenStream(t *testing.T) {
	c, server := connect(t, fakeserver.Current(fakeserver.Reply(&proto.PutFilesResponse{})))
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	wantError(t, c.PutFiles(t.Context(), &proto.PutFilesRequest{Handle: new("web"), Path: new("/")}, broken), io.ErrUnexpectedEOF)
	awaitOpen(t, server, 0)
	if got := server.Requests(); len(got) != 1 {
		t.Errorf("sent %v", got)
	}
}

func TestRefusalEndsAStream(t *testing.T) {
	c, _ := connect(t, fakeserver.Current(fakeserver.Reply(&proto.GetFilesResponse{Data: []byte("some")}, refusal("unknown handle"))))
	var tar strings.Builder
	wantError(t, c.GetFiles(t.Context(), &proto.GetFilesRequest{Handle: new("web"), Path: new("/")}, &tar), client.ErrUnknownHandle)
	if tar.String() != "some" {
		t.Errorf("got %q", &tar)
	}
}

func TestPullImageReportsProgress(t *testing.T) {
	c, _ := connect(t, fakeserver.Current(fakeserver.Reply(
		&proto.PullImageResponse{Layer: new("one")},
		&proto.PullImageResponse{Image: &proto.Image{Reference: new("oci:/x")}})))
	var layers []string
	image, err := c.PullImage(t.Context(), "oci:/x", func(p *proto.PullImageResponse) { layers = append(layers, p.GetLayer()) })
	if image.GetReference() != "oci:/x" || len(layers) != 1 || layers[0] != "one" {
		t.Errorf("got %v, %v, %q", image, err, layers)
	}
}

func TestEventsHaveAConnectionOfTheirOwn(t *testing.T) {
	c, server := connect(t, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		if _, ok := request.(*proto.EventsRequest); ok {
			return []proto.Payload{&proto.EventsResponse{}, &proto.EventsResponse{Type: new("create")}}
		}
		return echo(request)
	}))
	mustEcho(t, c, "a connection that may refer to containers")
	events, err := c.Events(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	awaitOpen(t, server, 2)
	if event, err := events.Next(); event.GetType() != "create" {
		t.Errorf("got %v, %v", event, err)
	}
	go func() { _ = events.Close() }()
	_, err = events.Next()
	wantError(t, err, net.ErrClosed)
	awaitOpen(t, server, 1)
}
