package firewall

import (
	"fmt"
	"net/netip"

	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/netin"
)

const (
	chainPrefix          = "warden-"
	containerChainPrefix = chainPrefix + "i-"
	longestChainName     = 28
)

var (
	inputChain       = chain{"filter", "warden-input"}
	outputChain      = chain{"filter", "warden-output"}
	forwardChain     = chain{"filter", "warden-forward"}
	egressChain      = chain{"filter", "warden-egress"}
	sourcesChain     = chain{"filter", "warden-sources"}
	rejectChain      = chain{"filter", "warden-reject"}
	preroutingChain  = chain{"nat", "warden-prerouting"}
	portsChain       = chain{"nat", "warden-ports"}
	postroutingChain = chain{"nat", "warden-postrouting"}
)

// hook is the one jump from a built-in chain to ours. It stands first.
type hook struct{ from, to chain }

func (h hook) rule() string { return "-j " + h.to.name }

var hooks = []hook{
	{chain{"filter", "FORWARD"}, forwardChain},
	{chain{"filter", "INPUT"}, inputChain},
	{chain{"filter", "OUTPUT"}, outputChain},
	{chain{"nat", "POSTROUTING"}, postroutingChain},
	{chain{"nat", "PREROUTING"}, preroutingChain},
	{chain{"nat", "OUTPUT"}, preroutingChain},
}

// sharedChains returns the chains that serve all containers. They match on the
// name of the interface, so a container is confined before it has a rule.
func sharedChains(o Options, pool iprange.Range) ruleset {
	const (
		fromContainer = "-i " + network.NamePrefix + "+ "
		toContainer   = "-o " + network.NamePrefix + "+ "
		established   = "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
		// An unexpected segment is dropped, as a reset would end its connection.
		invalid = "-m conntrack --ctstate INVALID -j DROP"
	)
	reject := "-j " + rejectChain.name

	input := []string{fromContainer + established, fromContainer + invalid, fromContainer + reject}
	// Conntrack takes a connection that it first sees midway to be opened by
	// whoever speaks. That must not save one that a container opened to the
	// host while the firewall was flushed.
	output := []string{toContainer + "-p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN -m conntrack --ctstate NEW " + reject}
	if o.AllowHostAccess {
		input, output = []string{fromContainer + "-j ACCEPT"}, nil
	}

	// A container's own rules come before allow_networks, so that they can log.
	egress := []string{established, invalid, "-j " + sourcesChain.name}
	for _, r := range allowed(o.Allow) {
		egress = append(egress, r.lines(egressChain.name)...)
	}

	return ruleset{
		inputChain:  input,
		outputChain: output,
		forwardChain: {
			fromContainer + "-j " + egressChain.name,
			toContainer + "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT",
			toContainer + invalid,
			toContainer + reject,
			// Between Destroy and the removal of its mappings a container has no
			// route, and what is sent to it would take the default one.
			"-m iprange --dst-range " + pool.String() + " -m conntrack --ctstate DNAT " + reject,
		},
		egressChain:  append(egress, reject),
		sourcesChain: nil,
		rejectChain: {
			// The kernel limits the rate of ICMP errors, but not of resets.
			"-p tcp -j REJECT --reject-with tcp-reset",
			"-j REJECT --reject-with icmp-port-unreachable",
		},
		preroutingChain: {"! " + fromContainer + "-m addrtype --dst-type LOCAL -j " + portsChain.name},
		portsChain:      nil,
		postroutingChain: {
			"-s 127.0.0.0/8 " + toContainer + "-j MASQUERADE",
			"! " + toContainer + "-m iprange --src-range " + pool.String() + " -m addrtype ! --src-type LOCAL -j MASQUERADE",
		},
	}
}

// allowed returns allow_networks as rules. Containers have no IPv6.
func allowed(networks []netip.Prefix) []Rule {
	var rules []Rule
	for _, prefix := range networks {
		if prefix.Addr().Is4() {
			rules = append(rules, everything(anyProtocol).to(iprange.Of(prefix)))
		}
	}
	return rules
}

// masqueradeOutsidePool serves a container that is older than the configured pool.
func masqueradeOutsidePool(a netip.Addr) string {
	return fmt.Sprintf("-s %s/32 ! -o %s+ -j MASQUERADE", a, network.NamePrefix)
}

func containerChain(id string) chain { return chain{"filter", containerChainPrefix + id} }

// branch is a chain for a block of 64 ports or 64 containers, which exists only
// while it has rules. Blocks keep short both a new connection's search and the
// chain that a removal rewrites.
type branch struct {
	root, leaf chain
	match      string // what root sends to leaf
}

func (b branch) jump() string { return b.match + " -j " + b.leaf.name }

func portBranch(m netin.Mapping) branch {
	low, high := m.Host&^63, m.Host|63
	return branch{
		root:  portsChain,
		leaf:  chain{"nat", fmt.Sprintf("%s%s-%d", chainPrefix, m.Protocol, low)},
		match: fmt.Sprintf("-p %s -m %[1]s --dport %d:%d", m.Protocol, low, high),
	}
}

func sourceBranch(a netip.Addr) branch {
	subnet := netip.PrefixFrom(a, 24).Masked()
	return branch{
		root:  sourcesChain,
		leaf:  chain{"filter", chainPrefix + "from-" + subnet.Addr().String()},
		match: "-s " + subnet.String(),
	}
}
