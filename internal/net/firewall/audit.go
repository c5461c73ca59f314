package firewall

import (
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/netin"
)

// audit judges flows against the whole plan, to find those that began while the
// kernel's rules were not the plan's.
type audit struct {
	pool       iprange.Range
	allowed    []Rule
	hostAccess bool
	policies   map[netip.Addr]Policy
	udpPorts   map[uint16][]netin.Mapping
	isLocal    func(netip.Addr) bool
	// hostsOf returns what a container's names have opened. It is needed only for such a container.
	hostsOf func(id string) *hostSets
}

func newAudit(p plan, o Options, isLocal func(netip.Addr) bool) audit {
	a := audit{
		pool: p.pool, allowed: allowed(o.Allow), hostAccess: o.AllowHostAccess, isLocal: isLocal,
		policies: map[netip.Addr]Policy{}, udpPorts: map[uint16][]netin.Mapping{},
	}
	for _, policy := range p.policies {
		if m, shares := p.members[policy.ID]; shares {
			policy.Mappings = append(slices.Clip(policy.Mappings), m.mapping())
		}
		a.policies[policy.Address] = policy
		for _, m := range policy.Mappings {
			if m.Protocol == netin.UDP {
				a.udpPorts[m.Host] = append(a.udpPorts[m.Host], m)
			}
		}
	}
	return a
}

// wrong reports whether the plan would have rejected f or translated it
// otherwise. A flow that has nothing to do with containers is never wrong.
func (a audit) wrong(f flow) bool {
	from, to := f.source.Addr(), f.deliveredTo.Addr()
	switch {
	case a.isContainer(from) && a.isLocal(to):
		return !a.reachesHost(a.policies[from], f) || a.missedMapping(f)
	case a.isContainer(to) && f.redirected():
		return !slices.ContainsFunc(a.policies[to].Mappings, f.through) || a.isContainer(from) && !a.reachesMapping(a.policies[from], f)
	case a.isContainer(from):
		masqueraded := f.seenAs.Addr() != from
		return !a.reaches(a.policies[from], f) || !masqueraded && !a.isContainer(to)
	case a.isContainer(to):
		return !a.isLocal(from)
	default:
		return a.missedMapping(f) && a.isLocal(to)
	}
}

func (a audit) missedMapping(f flow) bool {
	return slices.ContainsFunc(a.udpPorts[f.destination.Port()], f.bypasses)
}

// reachesHost follows warden-input.
func (a audit) reachesHost(p Policy, f flow) bool {
	return p.isQuery(f) || a.hostAccess && !p.denies(f.protocol, f.deliveredTo)
}

// reachesMapping follows warden-hairpin.
func (a audit) reachesMapping(p Policy, f flow) bool {
	return !p.denies(f.protocol, f.destination) && (a.hostAccess || a.opens(p, f.protocol, f.destination, false))
}

// reaches follows warden-egress.
func (a audit) reaches(p Policy, f flow) bool {
	to := f.deliveredTo.Addr()
	public := OnInternet(to) && !f.redirected() && !a.pool.Contains(to) && !a.isContainer(to)
	return !p.denies(f.protocol, f.deliveredTo) &&
		(a.opens(p, f.protocol, f.deliveredTo, public) || shareGroup(p, a.policies[to]) || public && a.opensByName(p, f))
}

// opens reports whether an address is known to be allowed. The library does not
// tell an ICMP flow's type; if that is allowed, its next packet makes a new entry.
func (a audit) opens(p Policy, over protocol, to netip.AddrPort, public bool) bool {
	opens := func(r Rule) bool {
		return !r.Deny && r.Host == "" && (public || !r.Internet) && r.covers(over, to) && r.ICMPType == anyICMP && r.ICMPCode == anyICMP
	}
	return slices.ContainsFunc(a.allowed, opens) || slices.ContainsFunc(p.Egress, opens)
}

func (p Policy) denies(over protocol, to netip.AddrPort) bool {
	return slices.ContainsFunc(p.Egress, func(r Rule) bool { return r.Deny && r.covers(over, to) })
}

func (a audit) isContainer(addr netip.Addr) bool {
	_, known := a.policies[addr]
	return known || a.pool.Contains(addr) && iprange.Number(addr)%4 == 2
}

// covers reports whether r's protocol, addresses and ports include a destination.
func (r Rule) covers(over protocol, to netip.AddrPort) bool {
	return (r.Protocol == anyProtocol || r.Protocol == over) &&
		r.destinations().Contains(to.Addr()) && r.LowPort <= to.Port() && to.Port() <= r.HighPort
}
