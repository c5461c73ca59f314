package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/proto"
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

// anyICMP stands for every ICMP type, or every code.
const anyICMP = -1

// Rule opens some of a container's outbound traffic. Ranges are inclusive, and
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

// ParseRules reads a NetOut request, which gives a rule for each range of
// addresses that its network stands for. None of its text reaches iptables.
func ParseRules(req *proto.NetOutRequest) ([]Rule, error) {
	network := strings.TrimSpace(req.GetNetwork())
	r, err := parseTraffic(req, network)
	if err != nil {
		return nil, fault.Invalid.Of(fault.Network).Wrap(err)
	}
	if network == "" {
		return []Rule{r}, nil
	}
	ranges, err := iprange.Parse(network, iprange.SystemResolver())
	if err != nil {
		return nil, fmt.Errorf("network %.64q %w", network, err)
	}
	rules := make([]Rule, len(ranges))
	for i, destinations := range ranges {
		rules[i] = r.to(destinations)
	}
	return rules, nil
}

// WithoutLatest returns rules, oldest first, less all that the latest request
// can have added: those at the end that differ only in their destinations.
func WithoutLatest(rules []Rule) []Rule {
	n := len(rules)
	for n > 0 && rules[n-1] == rules[len(rules)-1].to(rules[n-1].destinations()) {
		n--
	}
	return rules[:n]
}

// parseTraffic returns the request's rule for every destination.
func parseTraffic(req *proto.NetOutRequest, network string) (Rule, error) {
	portRange := strings.TrimSpace(req.GetPortRange())
	if network == "" && portRange == "" && req.Port == nil {
		return Rule{}, fault.New("Please specify network, port, and/or port_range.", "network 0.0.0.0/0 opens every destination")
	}

	r := everything(protocol(strings.ToLower(req.GetProtocol().String())))
	var err error
	switch {
	case portRange != "":
		if r.LowPort, r.HighPort, err = parsePortRange(portRange); err != nil {
			return Rule{}, err
		}
	case req.GetPort() > math.MaxUint16:
		return Rule{}, fmt.Errorf("port %d is above %d", req.GetPort(), math.MaxUint16)
	case req.GetPort() != 0, req.Port != nil && (r.Protocol.hasPorts() || network == ""):
		r.LowPort, r.HighPort = uint16(req.GetPort()), uint16(req.GetPort())
	}
	if r.Protocol == icmp {
		// To iptables, and so to existing clients, type 255 also means any.
		if req.IcmpType != nil && *req.IcmpType != math.MaxUint8 {
			r.ICMPType = *req.IcmpType
		}
		if req.IcmpCode != nil {
			r.ICMPCode = *req.IcmpCode
		}
	}
	r.Log = req.GetLog() && (r.Protocol == tcp || r.Protocol == anyProtocol)
	return r, r.Validate()
}

// Validate reports whether r can be applied. One that ParseRules returned can.
func (r Rule) Validate() error {
	switch {
	case !r.Protocol.hasPorts() && r.Protocol != icmp && r.Protocol != anyProtocol:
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

func parsePortRange(text string) (low, high uint16, err error) {
	from, to, _ := strings.Cut(text, ":")
	l, lowOK := iprange.ParseNumber(cmp.Or(strings.TrimSpace(from), "0"), 16)
	h, highOK := iprange.ParseNumber(strings.TrimSpace(to), 16)
	if !lowOK || !highOK {
		return 0, 0, fault.Advise(fmt.Errorf("port_range %.64q is not two ports", text), "write it as low:high, such as 8000:8080")
	}
	if h <= l {
		return 0, 0, fault.New("Port range maximum must be greater than minimum", "use port to open a single port")
	}
	return uint16(l), uint16(h), nil
}
