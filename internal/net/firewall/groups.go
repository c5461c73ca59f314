package firewall

import (
	"fmt"
	"net/netip"
	"slices"
)

// ResolverPort is where the resolver listens on the host's end of a link. It is
// not 53, which a name server of the host may hold on every address.
const ResolverPort = 153

// A query goes to the resolver if it is from one of the first set to one of the
// second, which has those containers' gateways.
const askersSet, gatewaysSet = setPrefix + "askers", setPrefix + "gateways"

func groupSet(group string) string { return setPrefix + "g-" + digest(group, 22) }

// UsesResolver reports whether the container's queries to its gateway are redirected
// to [ResolverPort].
func (p Policy) UsesResolver() bool {
	return len(p.Groups) > 0 || slices.ContainsFunc(p.Egress, func(r Rule) bool { return r.Internet || r.Host != "" })
}

// sharedSets returns the names of the sets that have an entry for the container.
func (p Policy) sharedSets() (sets []string) {
	for _, group := range p.Groups {
		sets = append(sets, groupSet(group))
	}
	if p.UsesResolver() {
		sets = append(sets, askersSet, gatewaysSet)
	}
	return sets
}

// entryIn returns the container's entry in a shared set.
func (p Policy) entryIn(set string) netip.Addr {
	if set == gatewaysSet {
		return p.Address.Prev()
	}
	return p.Address
}

// setShared keeps the lines of a group, and those of the resolver, for as long as
// any container needs them. So only the first and the last run iptables.
func (p plan) setShared(previous, next Policy) {
	for _, group := range slices.Concat(previous.Groups, next.Groups) {
		line := fmt.Sprintf("-m set --match-set %s src -m set --match-set %[1]s dst -j ACCEPT", groupSet(group))
		p.keepFor(next, func(member Policy) bool { return slices.Contains(member.Groups, group) }, groupsChain, line)
	}
	if previous.UsesResolver() == next.UsesResolver() {
		return
	}
	for _, over := range []protocol{udp, tcp} {
		p.keepFor(next, Policy.UsesResolver, resolverChain,
			fmt.Sprintf("-p %s -m %[1]s --dport %d %s-j ACCEPT", over, ResolverPort, redirected))
		p.keepFor(next, Policy.UsesResolver, queriesChain,
			fmt.Sprintf("-p %s -m %[1]s --dport 53 -m set --match-set %s src -m set --match-set %s dst -j REDIRECT --to-ports %d",
				over, askersSet, gatewaysSet, ResolverPort))
	}
}

// keepFor gives a chain a line if any policy needs it, after one has changed.
func (p plan) keepFor(changed Policy, needs func(Policy) bool, c chain, line string) {
	if needs(changed) {
		if !slices.Contains(p.chains[c], line) {
			p.writing(c).add(c, line)
		}
		return
	}
	for _, other := range p.policies {
		if needs(other) {
			return
		}
	}
	p.writing(c).remove(c, line)
}

// shareGroup follows warden-groups.
func shareGroup(a, b Policy) bool {
	return slices.ContainsFunc(a.Groups, func(group string) bool { return slices.Contains(b.Groups, group) })
}

// isQuery follows warden-resolver.
func (p Policy) isQuery(f flow) bool {
	return f.redirected() && f.deliveredTo.Port() == ResolverPort && p.UsesResolver()
}

// ResolvesAll reports whether a container may look up any name: it has the
// internet, or its rules let it ask one of the name servers itself.
func (f *Firewall) ResolvesAll(p Policy, servers []netip.Addr) bool {
	a := audit{allowed: allowed(f.kernel.options.Allow), hostAccess: f.kernel.options.AllowHostAccess}
	return slices.ContainsFunc(p.Egress, func(r Rule) bool { return r.Internet }) ||
		slices.ContainsFunc(servers, func(server netip.Addr) bool {
			to := netip.AddrPortFrom(server, 53)
			return !p.denies(udp, to) && (a.opens(p, udp, to, false) || a.hostAccess && hostAddresses{}.has(server))
		})
}
