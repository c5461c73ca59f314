package firewall

import (
	"maps"
	"slices"
	"strings"
)

// batch is input for iptables-restore --noflush, by table. The kernel applies
// each table's part at once or not at all.
type batch map[string]*tablePart

// tablePart is written in this order: a chain exists before a rule jumps to it,
// and goes after the last one that did.
type tablePart struct{ declare, edit, drop []string }

func (b batch) part(c chain) *tablePart {
	if b[c.table] == nil {
		b[c.table] = &tablePart{}
	}
	return b[c.table]
}

// reset makes the chain if it is missing, and empties it if not.
func (b batch) reset(c chain) {
	p := b.part(c)
	p.declare = append(p.declare, ":"+c.name+" - [0:0]")
}

func (b batch) edit(command string, c chain, rule string) {
	p := b.part(c)
	p.edit = append(p.edit, command+" "+c.name+" "+rule)
}

// difference returns the batch that turns our chains in have into those in want.
//
// A chain that only grows at one end is added to. Any other is rewritten, since
// deleting a rule makes iptables read and search the chain, and fails if someone
// has flushed it.
func difference(have, want ruleset) batch {
	var changed, dropped []chain
	for c, rules := range want {
		if old, exists := have[c]; !exists || !slices.Equal(old, rules) {
			changed = append(changed, c)
		}
	}
	for c := range have {
		if _, wanted := want[c]; !wanted && c.ours() {
			dropped = append(dropped, c)
		}
	}
	slices.SortFunc(changed, compareChains)
	slices.SortFunc(dropped, compareChains)

	b := batch{}
	for _, c := range changed {
		old, exists := have[c]
		rules := want[c]
		switch {
		case exists && hasPrefix(rules, old):
			rules = rules[len(old):]
		case exists && hasSuffix(rules, old):
			for _, rule := range slices.Backward(rules[:len(rules)-len(old)]) {
				b.edit("-I", c, rule)
			}
			continue
		default:
			b.reset(c)
		}
		for _, rule := range rules {
			b.edit("-A", c, rule)
		}
	}
	for _, c := range dropped {
		b.reset(c)
		b.part(c).drop = append(b.part(c).drop, "-X "+c.name)
	}
	return b
}

// unhook deletes each copy of a hook that have holds, and returns their number.
func (b batch) unhook(have ruleset, h hook) (copies int) {
	for _, rule := range have[h.from] {
		if rule == h.rule() {
			b.edit("-D", h.from, rule)
			copies++
		}
	}
	return copies
}

// rehook moves to the front each hook that was doubled or pushed back, and
// returns those that are missing.
func (b batch) rehook(have ruleset, hooks []hook) (missing []hook) {
	for _, h := range hooks {
		if rules := have[h.from]; slices.Index(rules, h.rule()) == 0 && !slices.Contains(rules[1:], h.rule()) {
			continue
		}
		if b.unhook(have, h) == 0 {
			missing = append(missing, h)
		} else {
			b.edit("-I", h.from, h.rule())
		}
	}
	return missing
}

func (b batch) String() string {
	var lines []string
	for _, table := range slices.Sorted(maps.Keys(b)) {
		p := b[table]
		lines = slices.Concat(lines, []string{"*" + table}, p.declare, p.edit, p.drop, []string{"COMMIT\n"})
	}
	return strings.Join(lines, "\n")
}
