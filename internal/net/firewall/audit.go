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
	udpPorts   map[uint16]netin.Mapping
	isLocal    func(netip.Addr) bool
}

func newAudit(p plan, o Options, isLocal func(netip.Addr) bool) audit {
	a := audit{
		pool: p.pool, allowed: allowed(o.Allow), hostAccess: o.AllowHostAccess, isLocal: isLocal,
		policies: map[netip.Addr]Policy{}, udpPorts: map[uint16]netin.Mapping{},
	}
	for _, policy := range p.policies {
		a.policies[policy.Address] = policy
		for _, m := range policy.Mappings {
			if m.Protocol == netin.UDP {
				a.udpPorts[m.Host] = m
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
		return !a.hostAccess
	case a.isContainer(from):
		masqueraded := f.seenAs.Addr() != from
		opens := func(r Rule) bool { return r.opens(f) }
		open := slices.ContainsFunc(a.allowed, opens) || slices.ContainsFunc(a.policies[from].Egress, opens)
		return !open || !masqueraded && !a.isContainer(to)
	case a.isContainer(to) && f.redirected():
		return !slices.Contains(a.policies[to].Mappings, f.mapping())
	case a.isContainer(to):
		return !a.isLocal(from)
	default:
		return f.bypasses(a.udpPorts[f.destination.Port()]) && a.isLocal(to)
	}
}

func (a audit) isContainer(addr netip.Addr) bool {
	_, known := a.policies[addr]
	return known || a.pool.Contains(addr) && iprange.Number(addr)%4 == 2
}

// opens reports whether r is known to allow f. The library does not tell an
// ICMP flow's type; if that is allowed, its next packet makes a new entry.
func (r Rule) opens(f flow) bool {
	port := f.deliveredTo.Port()
	return (r.Protocol == anyProtocol || r.Protocol == f.protocol) &&
		r.destinations().Contains(f.deliveredTo.Addr()) &&
		r.LowPort <= port && port <= r.HighPort &&
		r.ICMPType == anyICMP && r.ICMPCode == anyICMP
}
