package firewall

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/warden/warden/internal/iprange"
)

// Rules are spelt exactly as iptables-save prints them, so that the kernel's
// can be compared with ours as text.

// icmpCodeIs finds the code behind an IP header of any length. The icmp match
// cannot test a code without a type.
const icmpCodeIs = `"0x0>>0x16&0x3c@0x0>>0x10&0xff=`

// lines returns r as rules of the chain named chainName.
func (r Rule) lines(chainName string) []string {
	if r.Host != "" {
		return r.hostLines(chainName)
	}
	return r.linesMatching(Rule.match, chainName)
}

// hairpinLines is lines for connections to mapped ports, which are judged by the
// address and port of the host that they were sent to.
func (r Rule) hairpinLines(chainName string) (lines []string) {
	if r.Internet || r.Host != "" || r.Protocol == icmp {
		return nil
	}
	for _, prefix := range r.destinations().Prefixes() {
		lines = append(lines, r.to(iprange.Of(prefix)).linesMatching(Rule.matchOriginal, chainName)...)
	}
	return lines
}

func (r Rule) linesMatching(match func(Rule) string, chainName string) []string {
	verdict := match(r) + r.target()
	if !r.Log {
		return []string{verdict}
	}
	r.Protocol = tcp
	return []string{match(r) + `-j LOG --log-prefix "` + chainName + ` "`, verdict}
}

func (r Rule) target() string {
	switch {
	case r.Deny:
		return goTo(rejectChain)
	case r.Internet:
		return jump(internetChain)
	default:
		return "-j ACCEPT"
	}
}

// matchOriginal is match for the destination, a prefix, before it was translated.
func (r Rule) matchOriginal() string {
	var protocol, options string
	if r.Protocol != anyProtocol {
		protocol = fmt.Sprintf("-p %s ", r.Protocol)
	}
	if prefix, _ := r.destinations().Prefix(); prefix.Bits() > 0 {
		options = "--ctorigdst " + r.destinations().Short() + " "
	}
	if r.LowPort == r.HighPort {
		options += fmt.Sprintf("--ctorigdstport %d ", r.LowPort)
	} else if !r.everyPort() {
		options += fmt.Sprintf("--ctorigdstport %d:%d ", r.LowPort, r.HighPort)
	}
	if options == "" {
		return protocol
	}
	return protocol + "-m conntrack " + options
}

// match is empty or ends in a space.
func (r Rule) match() string {
	var b strings.Builder
	prefix, isBlock := r.destinations().Prefix()
	if isBlock && prefix.Bits() > 0 {
		fmt.Fprintf(&b, "-d %s ", prefix)
	}
	if r.Protocol != anyProtocol {
		fmt.Fprintf(&b, "-p %s ", r.Protocol)
	}
	if !isBlock {
		fmt.Fprintf(&b, "-m iprange --dst-range %s ", r.destinations())
	}
	switch {
	case r.LowPort == r.HighPort:
		fmt.Fprintf(&b, "-m %s --dport %d ", r.Protocol, r.LowPort)
	case !r.everyPort():
		fmt.Fprintf(&b, "-m %s --dport %d:%d ", r.Protocol, r.LowPort, r.HighPort)
	case r.Protocol != icmp:
	case r.ICMPType != anyICMP && r.ICMPCode != anyICMP:
		fmt.Fprintf(&b, "-m icmp --icmp-type %d/%d ", r.ICMPType, r.ICMPCode)
	case r.ICMPType != anyICMP:
		fmt.Fprintf(&b, "-m icmp --icmp-type %d ", r.ICMPType)
	case r.ICMPCode != anyICMP:
		fmt.Fprintf(&b, `-m u32 --u32 %s%#x" `, icmpCodeIs, r.ICMPCode)
	}
	return b.String()
}

// readRule is the inverse of lines for the rule with the verdict. It reports false
// for any other. The words are read loosely and then checked by spelling them anew.
func readRule(line string) (Rule, bool) {
	integer := func(s string) int64 {
		n, _ := strconv.ParseInt(s, 0, 32)
		return n
	}
	r := everything(anyProtocol)
	words := strings.Fields(line)
	for i := 0; i+1 < len(words); i += 2 {
		switch value := words[i+1]; words[i] {
		case "-j", "-g":
			r.Deny, r.Internet = value == rejectChain.name, value == internetChain.name
		case "-p":
			r.Protocol = protocol(value)
		case "-d", "--dst-range":
			if ranges, _ := iprange.Parse(value, iprange.IgnoreNames); len(ranges) == 1 {
				r = r.to(ranges[0])
			}
		case "--dport":
			low, high, isRange := strings.Cut(value, ":")
			if !isRange {
				high = low
			}
			r.LowPort, r.HighPort = uint16(integer(low)), uint16(integer(high))
		case "--icmp-type":
			kind, code, hasCode := strings.Cut(value, "/")
			if r.ICMPType = int32(integer(kind)); hasCode {
				r.ICMPCode = int32(integer(code))
			}
		case "--u32":
			r.ICMPCode = int32(integer(strings.TrimSuffix(strings.TrimPrefix(value, icmpCodeIs), `"`)))
		}
	}
	return r, r.Validate() == nil && r.lines("")[0] == line
}
