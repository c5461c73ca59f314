// Package netin describes port mappings and spells them as DNAT rules.
package netin

import (
	"fmt"
	"net/netip"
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
}

// Validate reports whether m has a known protocol and two ports.
func (m Mapping) Validate() error {
	if m.Protocol != TCP && m.Protocol != UDP {
		return fmt.Errorf("cannot map ports of protocol %q", m.Protocol)
	}
	if m.Host == 0 || m.Container == 0 {
		return fmt.Errorf("cannot map port %d to port %d: ports begin at 1", m.Host, m.Container)
	}
	return nil
}

const ruleFormat = "-p %s -m %s --dport %d -j DNAT --to-destination %s"

// Rule returns the nat rule that maps m, which must be valid, to the container
// at address. It is spelt as iptables-save prints it, without the chain, and
// belongs in a chain that only traffic for the host's own addresses reaches.
func (m Mapping) Rule(address netip.Addr) string {
	return fmt.Sprintf(ruleFormat, m.Protocol, m.Protocol, m.Host, netip.AddrPortFrom(address, m.Container))
}

// ParseRule is the inverse of [Mapping.Rule]. It reports false for any rule
// that Rule does not produce.
func ParseRule(rule string) (m Mapping, address netip.Addr, ok bool) {
	var match, destination string
	if _, err := fmt.Sscanf(rule, ruleFormat, &m.Protocol, &match, &m.Host, &destination); err != nil {
		return Mapping{}, netip.Addr{}, false
	}
	to, err := netip.ParseAddrPort(destination)
	m.Container = to.Port()
	if err != nil || m.Validate() != nil || m.Rule(to.Addr()) != rule {
		return Mapping{}, netip.Addr{}, false
	}
	return m, to.Addr(), true
}
