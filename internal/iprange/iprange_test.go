package iprange

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fault"
)

// read returns the prefixes that text stands for. Only one name resolves.
func read(t *testing.T, text string) (string, error) {
	ranges, err := Parse(text, func(name string) ([]netip.Addr, error) {
		if name != "db-1.example.org" {
			t.Errorf("%q was looked up", name)
		}
		return []netip.Addr{netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("192.0.2.9")}, nil
	})
	var prefixes []netip.Prefix
	for _, r := range ranges {
		prefixes = append(prefixes, r.Prefixes()...)
	}
	return strings.Trim(fmt.Sprint(prefixes), "[]"), err
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		" 192.0.2.7\r\n":             "192.0.2.7/32",
		"198.51.100.9/255.255.255.0": "198.51.100.0/24",
		"1.2.3.4/0.0.0.0":            "0.0.0.0/0",
		"10.0.0.0/255.254.128.0":     "10.0.0.0/17 10.1.0.0/17",
		"10/8":                       "10.0.0.0/8",
		"10.1":                       "10.1.0.0/32",
		"0/0":                        "0.0.0.0/0",
		"any/0":                      "0.0.0.0/0",
		"010.0.0.1":                  "8.0.0.1/32",
		"0x0b.1.2.3/0x10":            "11.1.0.0/16",
		"3232235777":                 "192.168.1.1/32",
		"1.2.65535":                  "1.2.255.255/32",
		"1.2.3.4, 5.6.7.8/8,1.2.3.4": "1.2.3.4/32 5.0.0.0/8",
		"10.1 - 10.1.0.2":            "10.1.0.0/31 10.1.0.2/32",
		"db-1.example.org":           "192.0.2.1/32 192.0.2.9/32",
		"db-1.example.org/24":        "192.0.2.0/24",
	} {
		if got, err := read(t, text); got != want || err != nil {
			t.Errorf("%q gives %s (%v), want %s", text, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for want, texts := range map[string][]string{
		"is not an IPv4 address": {
			"", "/0", "::/0", "1.2.3.256", "1.2.3.4.5", "1.2.3.08", "1.2.3.4.", "1.2.3.4,", "1.2.3.4/", "1.2.3.4/33",
			"1.2.3.4/255.255", "1.2.3.4-", "1_0.0.0.1", "0b1.0.0.1", "1.2.3.4 -j ACCEPT\nCOMMIT", "1.2.3.300/0",
		},
		"ends before it begins":  {"1.0.0.2-1.0.0.1"},
		"more than 256 separate": {"198.51.100.0/0.0.0.255", "1.0.0.0/255.0.255.0,2.0.0.0", strings.Repeat("1,", 256) + "1"},
	} {
		for _, text := range texts {
			if got, err := read(t, text); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("%.40q gives %.40s (%v), want %q", text, got, err, want)
			}
		}
	}
}

func TestANetmaskMatchesAsInIptables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		network := rapid.Uint32().Draw(t, "network")
		mask := ^(uint32(rapid.Byte().Draw(t, "gaps")) << rapid.IntRange(0, 24).Draw(t, "at")) << rapid.IntRange(0, 32).Draw(t, "host bits")
		probe := network ^ rapid.Uint32().Draw(t, "noise")&^mask ^ uint32(uint64(1)<<rapid.IntRange(0, 32).Draw(t, "flip"))
		ranges, err := Parse(fmt.Sprintf("%s/%s", Address(network), Address(mask)), nil)
		got := slices.ContainsFunc(ranges, func(r Range) bool { return r.Contains(Address(probe)) })
		if err != nil || got != (probe&mask == network&mask) {
			t.Fatalf("%v (%v) contains %s: %t", ranges, err, Address(probe), got)
		}
	})
}

func TestPrefixesCoverARangeExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Uint32().Draw(t, "first")
		r := Range{Address(first), Address(rapid.Uint32Min(first).Draw(t, "last"))}
		next := r.First
		for _, p := range r.Prefixes() {
			if Of(p).First != next {
				t.Fatalf("%s does not begin at %s", p, next)
			}
			next = Of(p).Last.Next()
		}
		if next != r.Last.Next() {
			t.Fatalf("the prefixes of %s end before %s", r, next)
		}
	})
}
