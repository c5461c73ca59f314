// Package network connects a container to the host with a veth pair, guards
// what the container may send on it, shapes its bandwidth, and has the host
// forward its packets.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NamePrefix begins the name of every container's interface.
const NamePrefix = "w-"

// Link is a container's veth pair. Its methods expect to run in the host's
// network namespace.
type Link struct {
	ID     string
	Subnet netip.Prefix // a /30
	// Marked has the link set [MarkNoForward] and [MarkUnfiltered].
	Marked bool
}

// Name returns the name of the host's end.
func (l Link) Name() string { return NamePrefix + l.ID + "-0" }

func (l Link) peerName() string { return NamePrefix + l.ID + "-1" }

// HostIP returns the address of the host's end, the container's gateway.
func (l Link) HostIP() netip.Addr { return l.Subnet.Addr().Next() }

// ContainerIP returns the address of the container's end.
func (l Link) ContainerIP() netip.Addr { return l.HostIP().Next() }

// Create makes the pair, with one end in the network namespace netns, and
// brings both ends up. After an error, call Remove.
func (l Link) Create(netns *os.File, mtu int) error {
	if !l.Subnet.Addr().Is4() || l.Subnet.Bits() != 30 || l.Subnet != l.Subnet.Masked() {
		return fmt.Errorf("create interface %s: %s is not an IPv4 /30", l.Name(), l.Subnet)
	}
	if err := withHandle(func(h *netlink.Handle) error { return l.createHostEnd(h, netns, mtu) }); err != nil {
		return fmt.Errorf("create interface %s: %w", l.Name(), err)
	}
	if err := inside(netns, l.configureContainerEnd); err != nil {
		return fmt.Errorf("configure interface %s: %w", l.peerName(), err)
	}
	return nil
}

func (l Link) createHostEnd(h *netlink.Handle, netns *os.File, mtu int) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = l.Name(), mtu, hardwareAddr(l.HostIP())
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1 // the default, one for each CPU, only costs memory
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr = l.peerName(), hardwareAddr(l.ContainerIP())
	veth.PeerNamespace = netlink.NsFd(netns.Fd())
	if err := h.LinkAdd(veth); err != nil {
		return err
	}

	// A port mapped on 127.0.0.1 needs route_localnet, which on its own would
	// open the host's loopback services. So the guard comes first.
	if err := attachGuard(h, veth.Index, l.ContainerIP()); err != nil {
		return err
	}
	if err := l.attachMarker(h, veth.Index); err != nil {
		return err
	}
	for _, name := range linkSwitches {
		if err := setSysctl(deviceSysctl(l.Name(), name), "1"); err != nil {
			return err
		}
	}
	return bringUp(h, veth, l.HostIP(), l.ContainerIP())
}

func (l Link) configureContainerEnd(h *netlink.Handle) error {
	const loopbackIndex = 1 // in every network namespace
	if err := h.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	// Written from the host, the range is in the host's gids, and so covers
	// whichever ones the container has.
	if err := setSysctl("ipv4/ping_group_range", "0 2147483647"); err != nil {
		return err
	}
	end, err := h.LinkByName(l.peerName())
	if err != nil {
		return err
	}
	if err := bringUp(h, end, l.ContainerIP(), l.HostIP()); err != nil {
		return err
	}
	if err := h.RouteAdd(&netlink.Route{LinkIndex: end.Attrs().Index, Gw: l.HostIP().AsSlice()}); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}

// bringUp gives one end its address and its only neighbour.
func bringUp(h *netlink.Handle, end netlink.Link, self, peer netip.Addr) error {
	if err := disableIPv6(end.Attrs().Name); err != nil {
		return err
	}
	address := &netlink.Addr{IPNet: &net.IPNet{IP: self.AsSlice(), Mask: net.CIDRMask(30, 32)}}
	if err := h.AddrAdd(end, address); err != nil {
		return fmt.Errorf("add address %s: %w", self, err)
	}
	if err := h.LinkSetUp(end); err != nil {
		return fmt.Errorf("bring it up: %w", err)
	}
	// All namespaces share one neighbour table, which on most hosts holds 1,024
	// entries. Permanent ones do not count.
	err := h.NeighSet(&netlink.Neigh{
		LinkIndex:    end.Attrs().Index,
		State:        netlink.NUD_PERMANENT,
		IP:           peer.AsSlice(),
		HardwareAddr: hardwareAddr(peer),
	})
	if err != nil {
		return fmt.Errorf("add neighbour %s: %w", peer, err)
	}
	return nil
}

// hardwareAddr derives a locally administered address. A random one would be
// replaced by udev, behind the back of the peer's permanent neighbour entry.
func hardwareAddr(ip netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 'w'}, ip.AsSlice()...)
}

// Down cuts the container off. It does nothing if the pair is gone.
func (l Link) Down() error { return l.ifPresent("take down", (*netlink.Handle).LinkSetDown) }

// Remove deletes the pair. It does nothing if the pair is gone, as it is soon
// after the container's network namespace has died.
func (l Link) Remove() error { return l.ifPresent("remove", (*netlink.Handle).LinkDel) }

func (l Link) ifPresent(verb string, do func(*netlink.Handle, netlink.Link) error) error {
	err := withHandle(func(h *netlink.Handle) error {
		end, err := h.LinkByName(l.Name())
		if err != nil {
			return err
		}
		return do(h, end)
	})
	if err != nil && !isGone(err) {
		return fmt.Errorf("%s interface %s: %w", verb, l.Name(), err)
	}
	return nil
}

func isGone(err error) bool {
	_, notFound := errors.AsType[netlink.LinkNotFoundError](err)
	return notFound || errors.Is(err, unix.ENODEV)
}

// IsLocal reports whether a is one of the host's own addresses.
func IsLocal(a netip.Addr) bool {
	routes, err := netlink.RouteGet(a.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}
