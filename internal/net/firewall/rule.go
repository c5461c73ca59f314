package firewall

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
)

// protocol is named as iptables names it.
type protocol string

const (
	tcp         protocol = "tcp"
	udp         protocol = "udp"
	icmp        protocol = "icmp"
	anyProtocol protocol = "all"
)

func (p protocol) hasPorts() bool { return p == tcp || p == udp }

func (p protocol) known() bool { return p.hasPorts() || p == icmp || p == anyProtocol }

// anyICMP stands for every ICMP type, or every code.
const anyICMP = -1

// Rule opens or shuts some of a container's outbound traffic. Ranges are inclusive, and
// a field that does not apply to the protocol matches everything, so rules that
// mean the same are equal.
type Rule struct {
	Protocol protocol   `json:"protocol"`
	First    netip.Addr `json:"first"`
	Last     netip.Addr `json:"last"`
	LowPort  uint16     `json:"low_port"`
	HighPort uint16     `json:"high_port"`
	ICMPType int32      `json:"icmp_type"`
	ICMPCode int32      `json:"icmp_code"`
	Log      bool       `json:"log,omitempty"`

	// At most one of these is set. Internet and Host stand in for First and Last,
	// which then span every address.
	Deny     bool   `json:"deny,omitempty"`
	Internet bool   `json:"internet,omitempty"`
	Host     string `json:"host,omitempty"`
}

// everything returns the rule that opens all of a protocol.
func everything(p protocol) Rule {
	r := Rule{Protocol: p, HighPort: math.MaxUint16, ICMPType: anyICMP, ICMPCode: anyICMP}
	return r.to(iprange.Of(netip.PrefixFrom(netip.IPv4Unspecified(), 0)))
}

// to returns r with other destinations.
func (r Rule) to(destinations iprange.Range) Rule {
	r.First, r.Last = destinations.First, destinations.Last
	return r
}

func (r Rule) destinations() iprange.Range { return iprange.Range{First: r.First, Last: r.Last} }

// traffic returns the rule that opens r's protocol and ports at every address.
func (r Rule) traffic() Rule {
	r.Deny, r.Internet, r.Host = false, false, ""
	return r.to(everything(r.Protocol).destinations())
}

// WithoutLatest returns rules, oldest first, less all that the latest request
// can have opened: those at the end that differ only in their destinations.
func WithoutLatest(rules []Rule) []Rule {
	n := len(rules)
	for n > 0 && !rules[n-1].Deny && rules[n-1].traffic() == rules[len(rules)-1].traffic() {
		n--
	}
	return rules[:n]
}

// MayNameContainer reports whether there is an address for which [WithoutContainer] drops r.
func (r Rule) MayNameContainer() bool {
	return !r.Deny && netip.PrefixFrom(r.First, 30).Contains(r.Last)
}

// WithoutContainer returns rules less those that open the container at address
// and nothing beyond its /30. It reports whether there were any. Denials stay,
// since dropping one could open something.
func WithoutContainer(rules []Rule, address netip.Addr) ([]Rule, bool) {
	subnet := netip.PrefixFrom(address, 30)
	names := func(r Rule) bool { return !r.Deny && subnet.Contains(r.First) && subnet.Contains(r.Last) }
	if !slices.ContainsFunc(rules, names) {
		return rules, false
	}
	return slices.DeleteFunc(slices.Clone(rules), names), true
}

// Validate reports whether r can be applied. One that ParseRules returned can.
func (r Rule) Validate() error {
	switch {
	case !r.Protocol.known():
		return fmt.Errorf("unknown protocol %.32q", r.Protocol)
	case !r.First.Is4() || !r.Last.Is4():
		return errors.New("network is not IPv4")
	case r.Last.Less(r.First):
		return fmt.Errorf("network %s-%s ends before it begins", r.First, r.Last)
	case r.HighPort < r.LowPort:
		return fmt.Errorf("port range %d:%d ends before it begins", r.LowPort, r.HighPort)
	case !r.Protocol.hasPorts() && !r.everyPort():
		return fault.Advise(fmt.Errorf("protocol %s has no ports", strings.ToUpper(string(r.Protocol))),
			"give only a network, or use TCP or UDP")
	case r.ICMPType < anyICMP || r.ICMPType >= math.MaxUint8:
		return fmt.Errorf("icmp_type %d is not between -1 and 255", r.ICMPType)
	case r.ICMPCode < anyICMP || r.ICMPCode > math.MaxUint8:
		return fmt.Errorf("icmp_code %d is not between -1 and 255", r.ICMPCode)
	}
	return nil
}

func (r Rule) everyPort() bool { return r.LowPort == 0 && r.HighPort == math.MaxUint16 }
