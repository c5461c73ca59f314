package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
)

// Listen opens the address at which the fleet's clients reach this server. At
// boot, the address or its name may come up after the server. Listen then
// returns no listener and no error, and [Member.AwaitAddress] takes over.
func (m *Member) Listen() (net.Listener, error) {
	listener, err := m.listen()
	if _, unresolved := errors.AsType[*net.DNSError](err); unresolved || errors.Is(err, syscall.EADDRNOTAVAIL) {
		m.joinImminent = false
		return nil, nil
	}
	return listener, err
}

// AwaitAddress tries to listen until it can. It returns nil if ctx ends first.
func (m *Member) AwaitAddress(ctx context.Context) (listener net.Listener) {
	_ = m.persist(ctx, "serving only the local socket until the fleet's address is up", func() (err error) {
		listener, err = m.listen()
		return err
	}) // only the fleet's refusal is an error, and nothing here asks the fleet
	return listener
}

func (m *Member) listen() (net.Listener, error) {
	listener, err := m.identity.Listen(m.Fleet.Listen, m.Log)
	if err != nil {
		return nil, fmt.Errorf("fleet.listen: %w", err)
	}
	return listener, nil
}
