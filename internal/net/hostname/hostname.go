// Package hostname checks and matches the names that containers look up. All its
// results are in lower case and have no final dot.
package hostname

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"strings"
	"unicode/utf8"
)

// The limits of RFC 1035.
const maxName, maxLabel = 253, 63

// wildcard begins a pattern that stands for every name beneath the rest.
const wildcard = "*."

// Parse returns a name in its one spelling. Its error goes on from the name, as
// in `"a..b" has an empty label`.
func Parse(text string) (string, error) {
	name := strings.TrimSuffix(text, ".")
	if _, err := netip.ParseAddr(name); err == nil {
		return "", errors.New("is an address, not a name")
	}
	if name == "" {
		return "", errors.New("is empty")
	}
	if len(name) > maxName {
		return "", fmt.Errorf("has %d bytes: the limit is %d", len(name), maxName)
	}
	for _, r := range name {
		switch {
		case r >= utf8.RuneSelf:
			return "", fmt.Errorf("holds %q: write an international name in its xn-- form", r)
		case !inName(r):
			return "", fmt.Errorf(`holds %q: a name has only letters, digits, "-", "_" and "."`, r)
		}
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" {
			return "", errors.New("has an empty label")
		} else if len(label) > maxLabel {
			return "", fmt.Errorf("has a label of %d bytes: the limit is %d", len(label), maxLabel)
		}
	}
	return strings.ToLower(name), nil
}

func inName(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_' || r == '.'
}

// ParsePattern is [Parse] for a name that may begin with "*.".
func ParsePattern(text string) (string, error) {
	rest, isWildcard := strings.CutPrefix(text, wildcard)
	if strings.Contains(rest, "*") {
		return "", errors.New(`has a misplaced "*": it must stand first and before a domain, as in *.example.org`)
	}
	name, err := Parse(rest)
	if err != nil || !isWildcard {
		return name, err
	}
	return wildcard + name, nil
}

// Patterns yields every pattern that matches name, so that matching takes a few
// lookups in a map however many patterns it holds.
func Patterns(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for pattern, more := name, true; more && yield(pattern); pattern = wildcard + name {
			_, name, more = strings.Cut(name, ".")
		}
	}
}
