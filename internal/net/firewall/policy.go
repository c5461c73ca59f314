package firewall

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/netin"
)

// Policy is all that one container is allowed beyond the defaults.
type Policy struct {
	ID       string
	Address  netip.Addr
	Mappings []netin.Mapping
	Egress   []Rule // oldest first
}

func (p Policy) validate() error {
	const longestID = longestChainName - len(containerChainPrefix)
	if p.ID == "" || len(p.ID) > longestID || strings.Trim(p.ID, "0123456789abcdefghijklmnopqrstuvwxyz") != "" {
		return fmt.Errorf("%.32q is not a container's id", p.ID)
	}
	if !p.Address.Is4() {
		return fmt.Errorf("container %s has no IPv4 address", p.ID)
	}
	for _, m := range p.Mappings {
		if err := m.Validate(); err != nil {
			return fault.Invalid.Of(fault.Port).Wrap(err)
		}
	}
	for _, r := range p.Egress {
		if err := r.Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (p Policy) clone() Policy {
	p.Mappings, p.Egress = slices.Clone(p.Mappings), slices.Clone(p.Egress)
	return p
}

// without returns the elements of a that are not in b.
func without[T comparable](a, b []T) []T {
	drop := make(map[T]bool, len(b))
	for _, x := range b {
		drop[x] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(x T) bool { return drop[x] })
}

// plan is the policies and the chains that enforce them. Copies of a plan share
// their slices, which are therefore replaced and never written to.
type plan struct {
	pool     iprange.Range
	policies map[string]Policy
	chains   ruleset
}

func newPlan(o Options) plan {
	pool := iprange.Range{First: o.PoolStart, Last: iprange.Address(iprange.Number(o.PoolStart) + 4*o.PoolSize - 1)}
	return plan{pool: pool, policies: map[string]Policy{}, chains: sharedChains(o, pool)}
}

func (p plan) clone() plan {
	return plan{pool: p.pool, policies: maps.Clone(p.policies), chains: maps.Clone(p.chains)}
}

// set gives a container a new policy, with the address it had before.
func (p plan) set(next Policy) {
	previous, known := p.policies[next.ID]
	p.policies[next.ID] = next
	if !known && !p.pool.Contains(next.Address) {
		p.chains.add(postroutingChain, masqueradeOutsidePool(next.Address))
	}
	for _, m := range without(previous.Mappings, next.Mappings) {
		p.chains.removeFromBranch(portBranch(m), m.Rule(next.Address))
	}
	for _, m := range without(next.Mappings, previous.Mappings) {
		p.chains.addToBranch(portBranch(m), m.Rule(next.Address))
	}
	p.setEgress(next, previous.Egress)
}

func (p plan) setEgress(next Policy, previous []Rule) {
	own := containerChain(next.ID)
	jump := fmt.Sprintf("-s %s/32 -j %s", next.Address, own.name)
	if len(next.Egress) == 0 {
		if len(previous) > 0 {
			p.chains.removeFromBranch(sourceBranch(next.Address), jump)
			delete(p.chains, own)
		}
		return
	}
	if len(previous) == 0 {
		p.chains.addToBranch(sourceBranch(next.Address), jump)
	}

	added, kept := next.Egress, []string(nil)
	if hasPrefix(next.Egress, previous) {
		added, kept = next.Egress[len(previous):], p.chains[own]
	}
	var lines []string
	for _, r := range slices.Backward(added) { // the latest rule wins
		lines = append(lines, r.lines(own.name)...)
	}
	p.chains[own] = append(lines, kept...)
}

// forget removes a container's policy, if it has one.
func (p plan) forget(id string) {
	if previous, known := p.policies[id]; known {
		p.set(Policy{ID: id, Address: previous.Address})
		p.chains.remove(postroutingChain, masqueradeOutsidePool(previous.Address))
		delete(p.policies, id)
	}
}

// addresses returns the pool, and the containers that are older than it.
func (p plan) addresses() []netip.Prefix {
	prefixes := p.pool.Prefixes()
	for _, policy := range p.policies {
		if !p.pool.Contains(policy.Address) {
			prefixes = append(prefixes, netip.PrefixFrom(policy.Address, 32))
		}
	}
	return prefixes
}

// readPolicy recovers a container's policy from the kernel's chains.
func readPolicy(chains ruleset, id string, addr netip.Addr) Policy {
	p := Policy{ID: id, Address: addr}
	for _, c := range chains.sorted() {
		for _, line := range chains[c] {
			if m, to, ok := netin.ParseRule(line); ok && to == addr && c == portBranch(m).leaf {
				p.Mappings = append(p.Mappings, m)
			}
		}
	}
	lines := chains[containerChain(id)]
	for i, line := range slices.Backward(lines) {
		if r, ok := readRule(line); ok {
			r.Log = i > 0 && strings.Contains(lines[i-1], "-j LOG ")
			p.Egress = append(p.Egress, r)
		}
	}
	return p
}
