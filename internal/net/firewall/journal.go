package firewall

// A journal holds what a change has replaced in a plan. So the change is sent to the
// kernel, or undone, in a time that does not depend on the number of containers.
type journal struct {
	policies replaced[string, Policy]
	members  replaced[string, Member]
	chains   replaced[chain, []string]
}

// replaced holds the earlier values of some of a map's keys, and nil for those
// that it lacked. A nil one takes no notes.
type replaced[K comparable, V any] map[K]*V

// note must come before m's key is written.
func (r replaced[K, V]) note(m map[K]V, key K) {
	if _, noted := r[key]; noted || r == nil {
		return
	}
	if r[key] = nil; has(m, key) {
		r[key] = new(m[key])
	}
}

func (r replaced[K, V]) undo(m map[K]V) {
	for key, old := range r {
		if old == nil {
			delete(m, key)
		} else {
			m[key] = *old
		}
	}
}

func has[K comparable, V any](m map[K]V, key K) bool {
	_, found := m[key]
	return found
}

// edit lets change write to the plan. It returns what the kernel needs in order to
// follow, and the way back.
func (p plan) edit(change func(plan)) (changes batch, undo func()) {
	p.journal = journal{replaced[string, Policy]{}, replaced[string, Member]{}, replaced[chain, []string]{}}
	change(p)
	before, after := ruleset{}, ruleset{}
	for c, old := range p.journal.chains {
		if old != nil {
			before[c] = *old
		}
		if has(p.chains, c) {
			after[c] = p.chains[c]
		}
	}
	return difference(before, after), func() {
		p.journal.policies.undo(p.policies)
		p.journal.members.undo(p.members)
		p.journal.chains.undo(p.chains)
	}
}

// writing returns the plan's chains, for a write to the given ones. Every write
// must go through it.
func (p plan) writing(chains ...chain) ruleset {
	for _, c := range chains {
		p.journal.chains.note(p.chains, c)
	}
	return p.chains
}

func (p plan) addToBranch(b branch, rule string) { p.writing(b.root, b.leaf).addToBranch(b, rule) }

func (p plan) removeFromBranch(b branch, rule string) {
	p.writing(b.root, b.leaf).removeFromBranch(b, rule)
}
