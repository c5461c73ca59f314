package firewall

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/fault"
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
	first, last := bounds(netip.PrefixFrom(netip.IPv4Unspecified(), 0))
	return Rule{Protocol: p, First: first, Last: last, HighPort: math.MaxUint16, ICMPType: anyICMP, ICMPCode: anyICMP}
}

// ParseRule reads a NetOut request. None of its text reaches iptables.
func ParseRule(req *proto.NetOutRequest) (Rule, error) {
	network, portRange := strings.TrimSpace(req.GetNetwork()), strings.TrimSpace(req.GetPortRange())
	if network == "" && portRange == "" && req.Port == nil {
		return Rule{}, fault.New("Please specify network, port, and/or port_range.", "network 0.0.0.0/0 opens every destination")
	}

	r := everything(protocol(strings.ToLower(req.GetProtocol().String())))
	var err error
	if network != "" {
		if r.First, r.Last, err = parseNetwork(network); err != nil {
			return Rule{}, err
		}
	}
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

// Validate reports whether r can be applied. One that ParseRule returned can.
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

func parseNetwork(text string) (first, last netip.Addr, err error) {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
		first, last = bounds(prefix)
		return first, last, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	// An address that does not parse is zero, and so not IPv4.
	first, _ = netip.ParseAddr(strings.TrimSpace(from))
	last, _ = netip.ParseAddr(strings.TrimSpace(to))
	if !first.Is4() || !last.Is4() {
		return first, last, fault.Advise(fmt.Errorf("network %.64q is not an IPv4 address, block or range", text),
			"write it as 192.0.2.7, 192.0.2.0/24 or 192.0.2.7-192.0.2.9")
	}
	return first, last, nil
}

func parsePortRange(text string) (low, high uint16, err error) {
	from, to, _ := strings.Cut(text, ":")
	l, lowErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	h, highErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if lowErr != nil || highErr != nil {
		return 0, 0, fault.Advise(fmt.Errorf("port_range %.64q is not two ports", text), "write it as low:high, such as 8000:8080")
	}
	if h <= l {
		return 0, 0, fault.New("Port range maximum must be greater than minimum", "use port to open a single port")
	}
	return uint16(l), uint16(h), nil
}
