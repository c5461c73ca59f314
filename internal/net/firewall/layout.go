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
	inputChain          = chain{"filter", "warden-input"}
	outputChain         = chain{"filter", "warden-output"}
	forwardChain        = chain{"filter", "warden-forward"}
	egressChain         = chain{"filter", "warden-egress"}
	sourcesChain        = chain{"filter", "warden-sources"}
	denialsChain        = chain{"filter", "warden-denials"}
	groupsChain         = chain{"filter", "warden-groups"}
	resolverChain       = chain{"filter", "warden-resolver"}
	internetChain       = chain{"filter", "warden-internet"}
	hairpinChain        = chain{"filter", "warden-hairpin"}
	hairpinDenialsChain = chain{"filter", "warden-hairpin-denials"}
	hairpinSourcesChain = chain{"filter", "warden-hairpin-sources"}
	rejectChain         = chain{"filter", "warden-reject"}
	preroutingChain     = chain{"nat", "warden-prerouting"}
	queriesChain        = chain{"nat", "warden-queries"}
	portsChain          = chain{"nat", "warden-ports"}
	postroutingChain    = chain{"nat", "warden-postrouting"}
	unmarkChain         = chain{"mangle", "warden-unmark"}
	unfilteredChain     = chain{"mangle", "warden-unfiltered"}
)

// hook is the one jump from a built-in chain to ours. It stands first.
type hook struct{ from, to chain }

func (h hook) rule() string { return jump(h.to) }

// hooks are put back in this order. Nothing is forwarded until the last is in place.
var hooks = []hook{
	{chain{"filter", "FORWARD"}, forwardChain},
	{chain{"filter", "INPUT"}, inputChain},
	{chain{"filter", "OUTPUT"}, outputChain},
	{chain{"nat", "POSTROUTING"}, postroutingChain},
	{chain{"nat", "PREROUTING"}, preroutingChain},
	{chain{"nat", "OUTPUT"}, preroutingChain},
	{chain{"mangle", "POSTROUTING"}, unfilteredChain},
	{chain{"mangle", "PREROUTING"}, unmarkChain},
}

// Parts of rules. A match ends in a space.
const (
	fromContainer = "-i " + network.NamePrefix + "+ "
	toContainer   = "-o " + network.NamePrefix + "+ "
	redirected    = "-m conntrack --ctstate DNAT "
	established   = "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
	// Such a packet arrives at the host if that has since taken the peer's address.
	masqueraded = "-m conntrack --ctstate SNAT --ctdir ORIGINAL "
	// An unexpected segment is dropped, as a reset would end its connection.
	invalid = "-m conntrack --ctstate INVALID -j DROP"
	// Conntrack takes a connection that it first sees midway to be opened by
	// whoever speaks. That must not save one that was cut.
	midway = "-p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN -m conntrack --ctstate NEW "
	// A packet gets this far only if someone has emptied a chain that rejects.
	emptied = fromContainer + "-j DROP"
)

func jump(c chain) string { return "-j " + c.name }
func goTo(c chain) string { return "-g " + c.name }

// sharedChains returns the chains that serve all containers. They match on the
// name of the interface, so a container is confined before it has a rule.
func sharedChains(o Options, pool iprange.Range) ruleset {
	reject, fromPool := jump(rejectChain), "-m iprange --src-range "+pool.String()+" "
	atHost := reject
	if o.AllowHostAccess {
		atHost = "-j ACCEPT"
	}

	// A container's own rules come before allow_networks, so that they can log.
	egress := []string{
		established, invalid, toContainer + midway + reject, toContainer + redirected + jump(hairpinChain),
		beforeDenials, jump(denialsChain), jump(sourcesChain), jump(groupsChain),
	}
	hairpin := []string{beforeDenials, jump(hairpinDenialsChain), jump(hairpinSourcesChain)}
	for _, r := range allowed(o.Allow) {
		egress = append(egress, r.lines(egressChain.name)...)
		hairpin = append(hairpin, r.hairpinLines(hairpinChain.name)...)
	}

	return ruleset{
		unmarkChain:     unmarkLines,
		unfilteredChain: nil,
		inputChain: {
			filtered,
			fromContainer + masqueraded + reject,
			fromContainer + established,
			fromContainer + invalid,
			fromContainer + jump(resolverChain),
			fromContainer + beforeDenials,
			fromContainer + jump(denialsChain),
			fromContainer + atHost,
			emptied,
		},
		outputChain: {toContainer + midway + reject},
		forwardChain: {
			filtered,
			fromContainer + jump(egressChain),
			emptied,
			toContainer + "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT",
			toContainer + invalid,
			toContainer + reject,
			// Between Destroy and the removal of its mappings a container has no
			// route, and what is sent to it would take the default one.
			"-m iprange --dst-range " + pool.String() + " " + redirected + reject,
		},
		egressChain:         append(egress, reject),
		hairpinChain:        append(hairpin, atHost),
		internetChain:       internetLines(pool),
		sourcesChain:        nil,
		denialsChain:        {notDenied},
		hairpinDenialsChain: {notDenied},
		hairpinSourcesChain: nil,
		groupsChain:         nil,
		resolverChain:       nil,
		rejectChain: {
			// The kernel limits the rate of ICMP errors, but not of resets.
			"-p tcp -j REJECT --reject-with tcp-reset",
			"-j REJECT --reject-with icmp-port-unreachable",
		},
		preroutingChain: {
			// Translation comes before the kernel refuses 127/8 from other hosts.
			"-d 127.0.0.0/8 -m addrtype ! --src-type LOCAL -j RETURN",
			fromContainer + jump(queriesChain),
			"-m addrtype --dst-type LOCAL " + jump(portsChain),
		},
		queriesChain: nil,
		portsChain:   nil,
		postroutingChain: {
			"-s 127.0.0.0/8 " + toContainer + "-j MASQUERADE",
			"! " + toContainer + fromPool + "-m addrtype ! --src-type LOCAL -j MASQUERADE",
			// A container drops what comes from its own address.
			toContainer + fromPool + redirected + "-m addrtype ! --src-type LOCAL -j MASQUERADE",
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
func masqueradeOutsidePool(a netip.Addr) []string {
	from := fmt.Sprintf("-s %s/32 ", a)
	return []string{from + "! " + toContainer + "-j MASQUERADE", from + toContainer + redirected + "-j MASQUERADE"}
}

func containerChain(id string) chain { return allowing.of(id) }

// A ruleChain is a kind of chain that a container has while it has rules for it.
type ruleChain struct {
	prefix, branchPrefix string
	root                 chain // finds the container's chain by its address
	denies               bool
}

var (
	allowing        = ruleChain{containerChainPrefix, "warden-from-", sourcesChain, false}
	denying         = ruleChain{"warden-d-", "warden-deny-", denialsChain, true}
	hairpinAllowing = ruleChain{"warden-h-", "warden-h-from-", hairpinSourcesChain, false}
	hairpinDenying  = ruleChain{"warden-x-", "warden-x-from-", hairpinDenialsChain, true}
)

func (k ruleChain) of(id string) chain { return chain{"filter", k.prefix + id} }

// branch is a chain for a block of 64 ports or 64 containers, which exists only
// while it has rules. Blocks keep short both a new connection's search and the
// chain that a removal rewrites.
type branch struct {
	root, leaf chain
	match      string // what root sends to leaf
	denies     bool   // root and leaf end in notDenied
}

func (b branch) jump() string { return b.match + " " + b.enter(b.leaf) }

// enter returns the target that leads on from root or leaf to c.
func (b branch) enter(c chain) string {
	if b.denies {
		return goTo(c)
	}
	return jump(c)
}

func portBranch(m netin.Mapping) branch {
	low, high := m.Host&^63, m.Host|63
	return branch{
		root:  portsChain,
		leaf:  chain{"nat", fmt.Sprintf("%s%s-%d", chainPrefix, m.Protocol, low)},
		match: fmt.Sprintf("-p %s -m %[1]s --dport %d:%d", m.Protocol, low, high),
	}
}

func (k ruleChain) branch(a netip.Addr) branch {
	subnet := netip.PrefixFrom(a, 24).Masked()
	return branch{
		root:   k.root,
		leaf:   chain{"filter", k.branchPrefix + subnet.Addr().String()},
		match:  "-s " + subnet.String(),
		denies: k.denies,
	}
}
