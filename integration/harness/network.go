package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/testing/testhost"
)

// The outside's addresses. It has no route to containers and none to the world.
const (
	// OutsideIP is on the hosts' network, 198.51.100.0/24, and is their gateway.
	OutsideIP = "198.51.100.254"
	// RemoteIP and OtherRemoteIP are reached through the gateway.
	RemoteIP      = "203.0.113.1"
	OtherRemoteIP = "203.0.113.2"
)

const (
	bridgeName = "lan"
	uplinkName = "eth0"
)

// A lan is the outside: a namespace with a bridge that hosts are plugged into.
type lan struct {
	outside Namespace
	hosts   atomic.Int32
}

// newContext's cancellation is the test's to arrange.
func newContext() (context.Context, context.CancelFunc) {
	if testing.Testing() {
		return context.WithTimeout(context.Background(), 5*Patience())
	}
	return context.WithCancel(context.Background())
}

func newLAN(t TB) *lan {
	t.Helper()
	ctx, cancel := newContext()
	l := &lan{outside: Namespace{t: t, ctx: ctx, env: []string{"PATH=" + searchPath()}}}
	t.Cleanup(func() {
		cancel()
		_ = l.outside.net.Close()
	})
	must(t, onDisposableThread(func() (err error) {
		if l.outside.net, err = unshareNetwork(); err != nil {
			return err
		}
		// A bridge without an address of its own takes that of a port, and
		// changes it as ports come and go.
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = bridgeName, net.HardwareAddr{2, 0, 0, 0, 0, 0xfe}
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil {
			return fmt.Errorf("add bridge: %w", err)
		}
		return configureLink(bridgeName, OutsideIP+"/24", RemoteIP+"/32", OtherRemoteIP+"/32")
	}))
	return l
}

// unshareNetwork moves the calling thread to a new network namespace, which it
// returns. Forwarding, which is inherited from the machine, is off.
func unshareNetwork() (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, fmt.Errorf("make network namespace: %w", err)
	}
	if err := errors.Join(testhost.LinkUp("lo"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0)); err != nil {
		return nil, err
	}
	return openThreadNamespace("net")
}

func configureLink(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err == nil {
			err = netlink.AddrAdd(link, address)
		}
		if err != nil {
			return fmt.Errorf("add %s to %s: %w", text, name, err)
		}
	}
	return testhost.LinkUp(name)
}

// connect gives the host its address, its link to the outside and a default route.
func (h *Host) connect() error {
	n := h.lan.hosts.Add(1)
	h.IP, h.port = fmt.Sprintf("198.51.100.%d", n), fmt.Sprintf("host%d", n)
	return h.Do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = uplinkName
		pair := netlink.NewVeth(attrs)
		pair.PeerName, pair.PeerNamespace = h.port, netlink.NsFd(h.Outside.net.Fd())
		if err := netlink.LinkAdd(pair); err != nil {
			return fmt.Errorf("add %s: %w", uplinkName, err)
		}
		if err := errors.Join(h.plug(true), configureLink(uplinkName, h.IP+"/24")); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(OutsideIP)})
	})
}

func (h *Host) plug(in bool) error {
	return h.Outside.Do(func() error {
		port, portErr := netlink.LinkByName(h.port)
		bridge, bridgeErr := netlink.LinkByName(bridgeName)
		if err := errors.Join(portErr, bridgeErr); err != nil {
			return err
		}
		if !in {
			return netlink.LinkSetDown(port)
		}
		return errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(port))
	})
}

// Unplug cuts the host off from the outside and its peers. Packets vanish.
func (h *Host) Unplug() {
	h.t.Helper()
	must(h.t, h.plug(false))
}

// Plug undoes Unplug.
func (h *Host) Plug() {
	h.t.Helper()
	must(h.t, h.plug(true))
}
