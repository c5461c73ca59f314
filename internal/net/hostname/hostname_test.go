package hostname

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParsePattern(t *testing.T) {
	for text, want := range map[string]string{
		"Example.ORG.": "example.org", "*.Example.org": "*.example.org", "my_app-0": "my_app-0", "_sip._tcp.a": "_sip._tcp.a",
	} {
		if got, err := ParsePattern(text); got != want || err != nil {
			t.Errorf("%q gives %q, %v, want %q", text, got, err, want)
		}
	}
	for text, cause := range map[string]string{
		"": "is empty", "*.": "is empty", "a..b": "empty label", ".a": "empty label", "a..": "empty label",
		"*": "misplaced", "a.*.b": "misplaced", "*a.b": "misplaced", "10.0.0.1": "an address", "::1": "an address",
		"a b": "' '", "https://a": "':'", `a\.b`: `'\\'`, "bücher.de": "xn--", "\u212a.org": "xn--",
		strings.Repeat("a", 64): "label of 64", strings.Repeat("a.", 127) + "a": "255 bytes",
	} {
		if got, err := ParsePattern(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %q, %v, want an error with %q", text, got, err, cause)
		}
	}
}

func TestPatternsMatchWholeLabelsOnly(t *testing.T) {
	names := rapid.StringMatching(`[ab]{1,2}(\.[ab]{1,2}){0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		name, domain := names.Draw(t, "name"), names.Draw(t, "domain")
		patterns := slices.Collect(Patterns(name))
		if slices.Contains(patterns, domain) != (name == domain) ||
			slices.Contains(patterns, "*."+domain) != strings.HasSuffix(name, "."+domain) {
			t.Fatalf("%q has the patterns %q", name, patterns)
		}
	})
}
