package firewall

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/netin"
)

// flow is a connection that the kernel tracks. Rules see only its first packet,
// so a change of rules reaches it only when its entry is deleted.
type flow struct {
	protocol protocol // empty unless TCP, UDP or ICMP
	// As the opener sent its first packet.
	source, destination netip.AddrPort
	// As the other side received it, after any translation.
	seenAs, deliveredTo netip.AddrPort
}

func newFlow(c *netlink.ConntrackFlow) flow {
	endpoint := func(ip net.IP, port uint16) netip.AddrPort {
		a, _ := netip.AddrFromSlice(ip)
		return netip.AddrPortFrom(a, port)
	}
	f := flow{
		source:      endpoint(c.Forward.SrcIP, c.Forward.SrcPort),
		destination: endpoint(c.Forward.DstIP, c.Forward.DstPort),
		seenAs:      endpoint(c.Reverse.DstIP, c.Reverse.DstPort),
		deliveredTo: endpoint(c.Reverse.SrcIP, c.Reverse.SrcPort),
	}
	switch c.Forward.Protocol {
	case unix.IPPROTO_TCP:
		f.protocol = tcp
	case unix.IPPROTO_UDP:
		f.protocol = udp
	case unix.IPPROTO_ICMP:
		f.protocol = icmp
	}
	return f
}

func (f flow) redirected() bool { return f.destination != f.deliveredTo }

// sentTo reports whether f began at the port that m maps, provided it is
// addressed to the host.
func (f flow) sentTo(m netin.Mapping) bool {
	return f.protocol == protocol(m.Protocol) && f.destination.Port() == m.Host &&
		(!m.Address.IsValid() || f.destination.Addr() == m.Address)
}

// through reports whether m would have redirected f as it was.
func (f flow) through(m netin.Mapping) bool {
	return f.sentTo(m) && f.deliveredTo.Port() == m.Container
}

// bypasses reports whether f is a UDP flow that m should carry but that began
// before it, provided f is addressed to the host. A sender can keep such a flow
// alive for ever, whereas a refused TCP connection leaves nothing.
func (f flow) bypasses(m netin.Mapping) bool {
	return f.protocol == udp && !f.redirected() && f.sentTo(m)
}

// flowFilter picks the flows to delete.
type flowFilter func(flow) bool

func (pick flowFilter) MatchConntrackFlow(c *netlink.ConntrackFlow) bool { return pick(newFlow(c)) }

// conntrack deletes flows. It keeps its socket open, because closing a
// netfilter socket waits for the kernel to free the rules last deleted.
type conntrack struct {
	mu     sync.Mutex // guards handle against close
	handle *netlink.Handle
}

func openConntrack() (*conntrack, error) {
	h, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
	return &conntrack{handle: h}, err
}

func (c *conntrack) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handle.Close()
}

func (c *conntrack) delete(pick flowFilter) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A listing walks a hash table that all namespaces share, however few of its
	// entries are ours.
	if count, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_count"); bytes.Equal(count, []byte("0\n")) {
		return nil
	}
	for range 3 {
		_, err = c.handle.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, pick)
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("delete tracked connections: %w", err)
	}
	return nil
}

// countOpen counts the TCP connections in which at least one side may still send.
func (c *conntrack) countOpen(pick flowFilter) (open int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	flows, err := c.handle.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
	if err != nil {
		return 0, fmt.Errorf("list tracked connections: %w", err)
	}
	for _, f := range flows {
		if info, isTCP := f.ProtoInfo.(*netlink.ProtoInfoTCP); isTCP && info.State < nl.TCP_CONNTRACK_LAST_ACK && pick.MatchConntrackFlow(f) {
			open++
		}
	}
	return open, nil
}

// hostAddresses remembers, for one scan, which addresses are the host's own.
type hostAddresses map[netip.Addr]bool

func (h hostAddresses) has(a netip.Addr) bool {
	local, known := h[a]
	if !known {
		local = network.IsLocal(a)
		h[a] = local
	}
	return local
}

// involving picks every flow of the given addresses.
func involving(addresses map[netip.Addr]bool) flowFilter {
	return func(f flow) bool { return addresses[f.source.Addr()] || addresses[f.deliveredTo.Addr()] }
}

// outdated picks the flows that a change of one container's policy makes wrong.
// It returns nil if there can be none. The plan must hold the change.
func (k *kernel) outdated(previous, next Policy) flowFilter {
	removed := without(previous.Mappings, next.Mappings)
	addedUDP := slices.DeleteFunc(without(next.Mappings, previous.Mappings),
		func(m netin.Mapping) bool { return m.Protocol != netin.UDP })
	narrowed := narrows(previous, next)
	if len(removed)+len(addedUDP) == 0 && !narrowed {
		return nil
	}
	host := hostAddresses{}
	var judge audit
	if narrowed {
		judge = k.newAudit(host)
	}
	return func(f flow) bool {
		if narrowed && f.source.Addr() == next.Address && judge.wrong(f) {
			return true
		}
		if f.redirected() {
			return f.deliveredTo.Addr() == next.Address && slices.ContainsFunc(removed, f.through)
		}
		return slices.ContainsFunc(addedUDP, f.bypasses) && host.has(f.destination.Addr())
	}
}
