package mtls

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/warden/warden/internal/fault"
)

const (
	handshakeTimeout = 5 * time.Second
	maxHandshakes    = 256
	acceptRetry      = 100 * time.Millisecond
)

// A listener finishes each handshake before it hands a connection over. With
// tls.Listen, strangers would count as the server's connections, and so use up
// their number and keep containers from being reaped.
type listener struct {
	net.Listener
	config   *tls.Config
	log      *slog.Logger
	verified chan net.Conn
	closed   context.Context
	close    context.CancelFunc
}

// Listen returns a listener that yields only clients with a certificate of the
// fleet's CA. Clients dial address as it stands, so the certificate must name it.
func (id *Identity) Listen(address string, log *slog.Logger) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		return nil, fault.Invalid.New(fmt.Sprintf("clients cannot dial %q", address), "name the address at which they reach this host")
	}
	if err := id.pair.Leaf.VerifyHostname(host); err != nil {
		return nil, id.explain(err)
	}
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	l := &listener{Listener: tcp, config: id.server(), log: log, verified: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	go l.acceptAll()
	return l, nil
}

func (l *listener) acceptAll() {
	slots := make(chan struct{}, maxHandshakes)
	for {
		conn, err := l.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			l.log.Warn("cannot accept a fleet connection", "error", err)
			time.Sleep(acceptRetry)
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			l.handshake(tls.Server(conn, l.config))
		}()
	}
}

func (l *listener) handshake(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(l.closed, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		l.log.Debug("refused a fleet connection", "peer", conn.RemoteAddr().String(), "error", err)
		_ = conn.Close()
		return
	}
	select {
	case l.verified <- conn:
	case <-l.closed.Done():
		_ = conn.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.verified:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return l.Listener.Close()
}
