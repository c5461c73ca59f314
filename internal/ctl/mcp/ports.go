package mcp

import (
	"context"
	"net"

	"github.com/warden/warden/internal/fault"
)

const maxPorts = 16

type exposeInput struct {
	named
	Port uint16 `json:"port" jsonschema:"the port in the sandbox, which may be bound to its localhost"`
}

type exposeOutput struct {
	Address string `json:"address"`
	URL     string `json:"url" jsonschema:"for a port that speaks HTTP"`
}

// expose listens on this machine's loopback, so the agent can open no port to others.
func (s *session) expose(_ context.Context, in exposeInput) (exposeOutput, error) {
	box, err := s.find(in.Sandbox)
	if err != nil {
		return exposeOutput{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, exposed := box.ports[in.Port]; {
	case exposed:
	case in.Port == 0:
		return exposeOutput{}, fault.Invalid.Errorf("port must be from 1 to 65535")
	case len(box.ports) == maxPorts:
		return exposeOutput{}, fault.Exhausted.Errorf("a sandbox can expose %d ports", maxPorts)
	default:
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return exposeOutput{}, err
		}
		box.ports[in.Port] = listener.Addr().String()
		context.AfterFunc(box.ctx, func() { _ = listener.Close() })
		go s.relayAll(box, listener, in.Port)
	}
	return exposeOutput{box.ports[in.Port], "http://" + box.ports[in.Port]}, nil
}

func (s *session) relayAll(box *sandbox, listener *net.TCPListener, port uint16) {
	for {
		near, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		// The user sees a failure as a closed connection.
		go func() { _ = s.Relay(box.ctx, box.host, box.handle, port, near) }()
	}
}
