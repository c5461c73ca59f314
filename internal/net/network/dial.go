package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Dial connects to a TCP port from inside the container's network namespace. It
// tries each address that a server there can be bound to.
func (l Link) Dial(ctx context.Context, netns *os.File, port uint16) (conn *net.TCPConn, err error) {
	err = inside(netns, func(*netlink.Handle) (err error) {
		// The socket is made by this goroutine, and so on the thread that is inside.
		dial := func(address netip.Addr) (*net.TCPConn, error) {
			return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port))
		}
		conn, err = dial(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
		for _, address := range []netip.Addr{l.ContainerIP(), netip.IPv6Loopback()} {
			if errors.Is(err, unix.ECONNREFUSED) {
				if other, failure := dial(address); failure == nil {
					conn, err = other, nil
				}
			}
		}
		return err
	})
	return conn, err
}
