package machine

import (
	"context"
	"net"

	"github.com/warden/warden/internal/kernel/sandbox"
)

// Dial connects to a TCP port from inside the machine.
func (m *Machine) Dial(ctx context.Context, port uint16) (*net.TCPConn, error) {
	s := m.sandbox()
	if s == nil {
		return nil, sandbox.ErrGone
	}
	netns, err := s.NetNS()
	if err != nil {
		return nil, err
	}
	defer func() { _ = netns.Close() }()
	return m.link.Dial(ctx, netns, port)
}
