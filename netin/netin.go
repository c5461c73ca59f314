// Package netin describes port mappings and spells them as DNAT rules.
package netin

import (
	"fmt"
	"net/netip"
	"strings"
)

// Protocol is a transport protocol, named as iptables names it.
type Protocol string

// The protocols whose ports can be mapped.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Mapping forwards a port of the host to a port of a container.
type Mapping struct {
	Protocol  Protocol `json:"protocol"`
	Host      uint16   `json:"host"`
	Container uint16   `json:"container"`
	// Address is the one address of the host that is mapped, or zero for all.
	Address netip.Addr `json:"address,omitzero"`
}

// Validate reports whether m has a known protocol, two ports, and an IPv4
// address or none.
func (m Mapping) Validate() error {
	if m.Protocol != TCP && m.Protocol != UDP {
		return fmt.Errorf("cannot map ports of protocol %q", m.Protocol)
	}
	if m.Host == 0 || m.Container == 0 {
		return fmt.Errorf("cannot map port %d to port %d: ports begin at 1", m.Host, m.Container)
	}
	if m.Address.IsValid() && (!m.Address.Is4() || m.Address.IsUnspecified()) {
		return fmt.Errorf("cannot map a port of %s: it is not one IPv4 address", m.Address)
	}
	return nil
}

const ruleFormat = "-p %s -m %s --dport %d -j DNAT --to-destination %s"

// Rule returns the nat rule that maps m, which must be valid, to the container
// at address. It is spelt as iptables-save prints it, without the chain, and
// belongs in a chain that only traffic for the host's own addresses reaches.
func (m Mapping) Rule(address netip.Addr) string {
	rule := fmt.Sprintf(ruleFormat, m.Protocol, m.Protocol, m.Host, netip.AddrPortFrom(address, m.Container))
	if m.Address.IsValid() {
		return fmt.Sprintf("-d %s/32 %s", m.Address, rule)
	}
	return rule
}

// ParseRule is the inverse of [Mapping.Rule]. It reports false for any rule
// that Rule does not produce.
func ParseRule(rule string) (m Mapping, address netip.Addr, ok bool) {
	var match, destination string
	head, ports, hasAddress := strings.Cut(rule, "/32 ")
	if hasAddress {
		m.Address, _ = netip.ParseAddr(strings.TrimPrefix(head, "-d ")) // The rule is spelt anew below.
	} else {
		ports = rule
	}
	if _, err := fmt.Sscanf(ports, ruleFormat, &m.Protocol, &match, &m.Host, &destination); err != nil {
		return Mapping{}, netip.Addr{}, false
	}
	to, err := netip.ParseAddrPort(destination)
	m.Container = to.Port()
	if err != nil || m.Validate() != nil || m.Rule(to.Addr()) != rule {
		return Mapping{}, netip.Addr{}, false
	}
	return m, to.Addr(), true
}
