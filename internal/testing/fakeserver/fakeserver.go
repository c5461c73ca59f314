// Package fakeserver plays a server's side of the protocol, for tests of clients
// that need what a real server will not do: be the original, hang up, or lie.
package fakeserver

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// A Handler answers one request. A nil frame hangs up, and after no frames at
// all the server waits for the client to hang up.
type Handler func(request proto.Payload) (frames []proto.Payload)

// Reply returns a handler that always answers with frames.
func Reply(frames ...proto.Payload) Handler {
	return func(proto.Payload) []proto.Payload { return frames }
}

// Speaking returns a handler that answers Hello with features and leaves the rest to next.
func Speaking(features compat.Features, next Handler) Handler {
	return func(request proto.Payload) []proto.Payload {
		if _, ok := request.(*proto.HelloRequest); ok {
			return []proto.Payload{&proto.HelloResponse{Supported: feature.ToWire(features), Software: new("fake")}}
		}
		return next(request)
	}
}

// Current is [Speaking] with all the features of this build.
func Current(next Handler) Handler { return Speaking(feature.All(), next) }

// Original returns a handler that hangs up on types from 100, as the original
// does, answers Ping, and leaves the rest to next.
func Original(next Handler) Handler {
	return func(request proto.Payload) []proto.Payload {
		switch kind, _ := proto.TypeOf(request); {
		case kind >= proto.Message_Hello:
			return []proto.Payload{nil}
		case kind == proto.Message_Ping:
			return []proto.Payload{&proto.PingResponse{}}
		}
		return next(request)
	}
}

// A Server listens until its test ends.
type Server struct {
	Socket string

	mu       sync.Mutex // guards the fields below
	handler  Handler
	open     map[net.Conn]bool
	accepted int
	requests []proto.Payload
	ids      []string
}

// Start serves handler on a new Unix socket.
func Start(t testing.TB, handler Handler) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "fake") // t.TempDir can be too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &Server{Socket: filepath.Join(dir, "sock"), handler: handler, open: map[net.Conn]bool{}}
	listener, err := net.Listen("unix", s.Socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close(); s.Restart(handler) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Server) serve(conn net.Conn) {
	s.locked(func() { s.open[conn] = true; s.accepted++ })
	defer s.locked(func() { delete(s.open, conn); _ = conn.Close() })
	for frames := proto.NewReader(conn, proto.MaxRequestSize); ; {
		envelope, err := frames.Read()
		if err != nil {
			return
		}
		request, err := envelope.Request()
		if err != nil {
			return
		}
		var handler Handler
		s.locked(func() { handler, s.requests = s.handler, append(s.requests, request) })
		if envelope.ContainerId != nil {
			s.locked(func() { s.ids = append(s.ids, envelope.GetType().String()+" "+envelope.GetContainerId()) })
		}
		replies := handler(request)
		if len(replies) == 0 {
			_, _ = io.Copy(io.Discard, conn) // ends when the client hangs up
			return
		}
		for _, reply := range replies {
			if reply == nil || proto.Write(conn, reply) != nil {
				return
			}
		}
	}
}

// Restart closes every connection and goes on with handler.
func (s *Server) Restart(handler Handler) {
	s.locked(func() {
		s.handler = handler
		for conn := range s.open {
			_ = conn.Close()
		}
	})
}

// Connections returns how many connections are open, and how many there have been.
func (s *Server) Connections() (open, accepted int) {
	s.locked(func() { open, accepted = len(s.open), s.accepted })
	return open, accepted
}

// Requests returns the requests so far, other than Hello.
func (s *Server) Requests() (requests []proto.Payload) {
	s.locked(func() { requests = slices.Clone(s.requests) })
	return slices.DeleteFunc(requests, func(request proto.Payload) bool {
		_, ok := request.(*proto.HelloRequest)
		return ok
	})
}

// Preconditions returns "TYPE ID" for each request so far that named a container's id.
func (s *Server) Preconditions() (ids []string) {
	s.locked(func() { ids = slices.Clone(s.ids) })
	return ids
}
