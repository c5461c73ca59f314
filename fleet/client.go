// Package fleet treats many Warden servers as one. It places containers on the
// host with the most room, keeps handles unique, and sends each request to the
// host that has its container.
//
// Only look-ups go to etcd. Requests and their data go straight to the host,
// over mutual TLS.
package fleet

import (
	"context"
	"crypto/tls"
	"net"
	"sync"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
)

// ErrUnavailable means that etcd did not answer. Containers are unaffected, and
// a client that [Client.Host] returned earlier keeps working.
var ErrUnavailable = records.ErrUnavailable

// A Client is safe for concurrent use. Its errors match those of package client:
// a request for a container on a lost host fails with [client.ErrUnreachable].
type Client struct {
	store *records.Store
	tls   *tls.Config
	// placing admits one choice of host at a time, so that each sees the last.
	placing chan struct{}

	mu     sync.Mutex                // guards the fields below
	hosts  map[string]*client.Client // by address
	closed bool
}

// New returns a client of the fleet kept in the etcd at the given URLs. tlsDir
// holds ca.pem, cert.pem and key.pem. It does not connect yet.
func New(etcd []string, tlsDir string) (*Client, error) {
	identity, err := mtls.Load(tlsDir)
	if err != nil {
		return nil, err
	}
	store, err := records.Open(etcd, identity.Client())
	if err != nil {
		return nil, err
	}
	return &Client{store: store, tls: identity.Client(), placing: make(chan struct{}, 1), hosts: map[string]*client.Client{}}, nil
}

// CloseIdle closes the connections that no request is using, which lets the
// grace time of their containers run.
func (c *Client) CloseIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, host := range c.hosts {
		host.CloseIdle()
	}
}

// Close closes every connection, also those of the hosts' clients.
func (c *Client) Close() error {
	c.store.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, host := range c.hosts {
		_ = host.Close() // never fails
	}
	return nil
}

// connect returns the one client of the host at address.
func (c *Client) connect(address string) *client.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if host, ok := c.hosts[address]; ok {
		return host
	}
	host := client.NewWithDialer(func(ctx context.Context) (net.Conn, error) { return dialHost(ctx, address, c.tls) })
	if c.hosts[address] = host; c.closed {
		_ = host.Close()
	}
	return host
}
