package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/proto"
)

const maxDenied = 256 // texts in one request

// ParseRules reads a NetOut request, which gives a rule for each range of
// addresses that it names. None of its text reaches iptables.
func ParseRules(req *proto.NetOutRequest) ([]Rule, error) {
	network := strings.TrimSpace(req.GetNetwork())
	opens := network != "" || req.GetInternet() || req.Host != nil
	r, err := parseTraffic(req, opens || len(req.GetDeny()) > 0)
	if err != nil {
		return nil, fault.Invalid.Of(fault.Network).Wrap(err)
	}
	// TCP is the default only where it has always been, or where a port implies it.
	broad := r
	if req.Protocol == nil && r.everyPort() {
		broad.Protocol = anyProtocol
	}
	switch {
	case !opens && len(req.GetDeny()) == 0:
		return []Rule{r}, nil
	case !opens:
		return parseDenials(req.GetDeny(), broad)
	}

	rules, err := parseDenials(req.GetDeny(), everything(anyProtocol))
	if err != nil {
		return nil, err
	}
	if req.GetInternet() {
		broad.Internet = true
		rules = append(rules, broad)
	}
	if req.Host != nil {
		named := r
		if named.Host, err = parseHost(req.GetHost()); err != nil {
			return nil, err
		}
		rules = append(rules, named)
	}
	if network == "" {
		return rules, nil
	}
	return appendRules(rules, r, "network", network)
}

func parseDenials(networks []string, r Rule) (rules []Rule, err error) {
	switch {
	case len(networks) > maxDenied:
		err = fmt.Errorf("deny has %d networks: the limit for one request is %d", len(networks), maxDenied)
	case r.Log:
		err = errors.New("log goes with a rule that opens something, not with deny alone")
	case r.ICMPType == anyICMP && r.ICMPCode != anyICMP:
		// That needs a module which the kernel may lack, and a denial must always load.
		err = errors.New("to deny an icmp_code, give its icmp_type too")
	}
	if err != nil {
		return nil, fault.Invalid.Of(fault.Network).Wrap(err)
	}
	r.Deny = true
	for _, network := range networks {
		if rules, err = appendRules(rules, r, "deny", strings.TrimSpace(network)); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

// appendRules adds a copy of r for each range that the text of a field stands for.
func appendRules(rules []Rule, r Rule, field, text string) ([]Rule, error) {
	ranges, err := iprange.Parse(text, iprange.SystemResolver())
	if err != nil {
		return nil, fmt.Errorf("%s %.64q %w", field, text, err)
	}
	for _, destinations := range ranges {
		rules = append(rules, r.to(destinations))
	}
	return rules, nil
}

// parseTraffic returns the request's rule for every destination.
func parseTraffic(req *proto.NetOutRequest, hasDestination bool) (Rule, error) {
	portRange := strings.TrimSpace(req.GetPortRange())
	if !hasDestination && portRange == "" && req.Port == nil {
		return Rule{}, fault.New("Please specify network, port, and/or port_range.", "internet opens every public address")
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
	case req.GetPort() != 0, req.Port != nil && (r.Protocol.hasPorts() || !hasDestination):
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

// Wire returns the fields of a request that makes r and no other rule.
func (r Rule) Wire() *proto.NetOutRule {
	number := proto.NetOutRequest_Protocol_value[strings.ToUpper(string(r.Protocol))]
	wire := &proto.NetOutRule{Protocol: new(proto.NetOutRequest_Protocol(number))}
	switch {
	case r.Internet:
		wire.Internet = new(true)
	case r.Host != "":
		wire.Host = &r.Host
	case r.Deny:
		wire.Deny = []string{r.destinations().Short()}
	default:
		wire.Network = new(r.destinations().Short())
	}
	if r.LowPort == r.HighPort {
		wire.Port = new(uint32(r.LowPort))
	} else if !r.everyPort() {
		wire.PortRange = new(fmt.Sprintf("%d:%d", r.LowPort, r.HighPort))
	}
	if r.ICMPType != anyICMP {
		wire.IcmpType = &r.ICMPType
	}
	if r.ICMPCode != anyICMP {
		wire.IcmpCode = &r.ICMPCode
	}
	if r.Log {
		wire.Log = new(true)
	}
	return wire
}
