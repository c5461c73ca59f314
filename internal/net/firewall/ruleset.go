package firewall

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

type chain struct{ table, name string }

var usedTables = []string{"filter", "nat", "mangle"}

func (c chain) ours() bool {
	return slices.Contains(usedTables, c.table) && strings.HasPrefix(c.name, chainPrefix)
}

// ruleset holds the rules of each chain, spelt without "-A CHAIN". Its methods
// replace a chain's slice and never write to it.
type ruleset map[chain][]string

func (s ruleset) add(c chain, rule string) { s[c] = append(slices.Clip(s[c]), rule) }

func (s ruleset) prepend(c chain, rule string) { s[c] = append([]string{rule}, s[c]...) }

func (s ruleset) remove(c chain, rule string) {
	if i := slices.Index(s[c], rule); i >= 0 {
		s[c] = slices.Concat(s[c][:i], s[c][i+1:])
	}
}

// addToBranch adds a rule to a branch, and the branch to its root if it is new.
func (s ruleset) addToBranch(b branch, rule string) {
	add := s.add
	if b.denies {
		add = s.prepend
	}
	if len(s[b.leaf]) == 0 {
		add(b.root, b.jump())
		if b.denies {
			add(b.leaf, notDenied)
		}
	}
	add(b.leaf, rule)
}

// removeFromBranch undoes addToBranch.
func (s ruleset) removeFromBranch(b branch, rule string) {
	if s.remove(b.leaf, rule); len(s[b.leaf]) == 0 || s[b.leaf][0] == notDenied {
		delete(s, b.leaf)
		s.remove(b.root, b.jump())
	}
}

func (s ruleset) sorted() []chain { return slices.SortedFunc(maps.Keys(s), compareChains) }

func compareChains(a, b chain) int {
	return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.name, b.name))
}

// parseSave reads the output of iptables-save, or of iptables -S after a line
// that names the table as iptables-save does.
func parseSave(text string) ruleset {
	s := ruleset{}
	var table string
	for line := range strings.Lines(text) {
		first, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case strings.HasPrefix(first, "*"):
			table = first[1:]
		case strings.HasPrefix(first, ":"):
			s[chain{table, first[1:]}] = nil
		case first == "-N":
			s[chain{table, rest}] = nil
		case first == "-A":
			name, rule, _ := strings.Cut(rest, " ")
			c := chain{table, name}
			s[c] = append(s[c], rule)
		}
	}
	return s
}

func hasPrefix[T comparable](s, prefix []T) bool {
	return len(s) >= len(prefix) && slices.Equal(s[:len(prefix)], prefix)
}

func hasSuffix[T comparable](s, suffix []T) bool {
	return len(s) >= len(suffix) && slices.Equal(s[len(s)-len(suffix):], suffix)
}
