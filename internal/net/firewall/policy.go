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
	// Groups are any strings. Containers that share one reach each other.
	Groups []string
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
	p.Mappings, p.Egress, p.Groups = slices.Clone(p.Mappings), slices.Clone(p.Egress), slices.Clone(p.Groups)
	return p
}

// without returns the elements of a that are not in b.
func without[T comparable](a, b []T) []T {
	common := 0 // Most changes are at the end of a long list.
	for common < min(len(a), len(b)) && a[common] == b[common] {
		common++
	}
	if len(b) == 0 || common == len(a) {
		return slices.Clone(a[common:])
	}
	if len(a) == common+1 { // One element is found sooner than a list is hashed.
		return slices.DeleteFunc(slices.Clone(a[common:]), func(x T) bool { return slices.Contains(b, x) })
	}
	only := make(map[T]bool, len(a)-common)
	for _, x := range a[common:] {
		only[x] = true
	}
	for _, x := range b {
		delete(only, x)
	}
	return slices.DeleteFunc(slices.Clone(a[common:]), func(x T) bool { return !only[x] })
}

// narrows reports whether next may forbid a connection that previous allowed.
func narrows(previous, next Policy) bool {
	return slices.ContainsFunc(without(previous.Egress, next.Egress), func(r Rule) bool { return !r.Deny }) ||
		slices.ContainsFunc(without(next.Egress, previous.Egress), func(r Rule) bool { return r.Deny })
}

// plan is the policies and the chains that enforce them. Copies of a plan share
// their slices, which are therefore replaced and never written to.
type plan struct {
	pool     iprange.Range
	policies map[string]Policy
	members  map[string]Member
	chains   ruleset
	// journal is zero except during an edit.
	journal journal
}

func newPlan(o Options) plan {
	pool := iprange.Range{First: o.PoolStart, Last: iprange.Address(iprange.Number(o.PoolStart) + 4*o.PoolSize - 1)}
	return plan{pool: pool, policies: map[string]Policy{}, members: map[string]Member{}, chains: sharedChains(o, pool)}
}

func (p plan) clone() plan {
	return plan{pool: p.pool, policies: maps.Clone(p.policies), members: maps.Clone(p.members), chains: maps.Clone(p.chains)}
}

// set gives a container a new policy, with the address it had before.
func (p plan) set(next Policy) {
	previous, known := p.policies[next.ID]
	p.journal.policies.note(p.policies, next.ID)
	p.policies[next.ID] = next
	if !known && !p.pool.Contains(next.Address) {
		for _, line := range masqueradeOutsidePool(next.Address) {
			p.writing(postroutingChain).add(postroutingChain, line)
		}
	}
	for _, m := range without(previous.Mappings, next.Mappings) {
		p.removeFromBranch(portBranch(m), m.Rule(next.Address))
	}
	for _, m := range without(next.Mappings, previous.Mappings) {
		p.addToBranch(portBranch(m), m.Rule(next.Address))
	}
	if !slices.Equal(previous.Egress, next.Egress) {
		p.setEgress(previous, next)
	}
	p.setShared(previous, next)
}

func (p plan) setEgress(previous, next Policy) {
	// Rules that were added at the end leave the lines of the others as they are.
	rules, extends := next.Egress, false
	if hasPrefix(rules, previous.Egress) {
		if added := rules[len(previous.Egress):]; !slices.ContainsFunc(added, func(r Rule) bool { return r.Host != "" }) {
			rules, extends = added, true
		}
	}
	name, lines := containerChain(next.ID).name, map[ruleChain][]string{}
	named := map[Rule]bool{}                   // names with the same traffic share their lines
	for _, r := range slices.Backward(rules) { // the latest rule wins
		if r.Host != "" {
			if named[r.traffic()] {
				continue
			}
			named[r.traffic()] = true
		}
		direct, hairpin := allowing, hairpinAllowing
		if r.Deny {
			direct, hairpin = denying, hairpinDenying
		}
		lines[direct] = append(lines[direct], r.lines(name)...)
		lines[hairpin] = append(lines[hairpin], r.hairpinLines(name)...)
	}
	for _, kind := range []ruleChain{allowing, denying, hairpinAllowing, hairpinDenying} {
		if extends {
			lines[kind] = append(lines[kind], p.chains[kind.of(next.ID)]...)
		}
		p.setChain(kind, next, lines[kind])
	}
}

// setChain gives a container's chain its lines, or removes it if there are none.
func (p plan) setChain(kind ruleChain, owner Policy, lines []string) {
	own, branch := kind.of(owner.ID), kind.branch(owner.Address)
	entry := fmt.Sprintf("-s %s/32 %s", owner.Address, branch.enter(own))
	_, exists := p.chains[own]
	switch {
	case len(lines) > 0:
		if kind.denies && lines[len(lines)-1] != notDenied {
			lines = append(lines, notDenied)
		}
		p.writing(own)[own] = lines
		if !exists {
			p.addToBranch(branch, entry)
		}
	case exists:
		p.removeFromBranch(branch, entry)
		delete(p.writing(own), own)
	}
}

// revoked returns the policies that name the container at address, without the
// rules that do.
func (p plan) revoked(address netip.Addr) (changed []Policy) {
	for _, policy := range p.policies {
		if rules, found := WithoutContainer(policy.Egress, address); found {
			policy.Egress = rules
			changed = append(changed, policy)
		}
	}
	return changed
}

// forget removes a container's policy, if it has one.
func (p plan) forget(id string) {
	p.forgetMember(id)
	if previous, known := p.policies[id]; known {
		p.set(Policy{ID: id, Address: previous.Address})
		for _, line := range masqueradeOutsidePool(previous.Address) {
			p.writing(postroutingChain).remove(postroutingChain, line)
		}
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
	slices.SortFunc(prefixes, netip.Prefix.Compare)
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
	lines := slices.Concat(chains[allowing.of(id)], chains[denying.of(id)])
	for i, line := range slices.Backward(lines) {
		if r, ok := readRule(line); ok {
			r.Log = i > 0 && strings.Contains(lines[i-1], "-j LOG ")
			p.Egress = append(p.Egress, r)
		}
	}
	return p
}
