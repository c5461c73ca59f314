package gateway

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/proto"
)

func covers(texts []string, a netip.Addr) bool {
	return slices.ContainsFunc(texts, func(text string) bool {
		ranges, _ := iprange.Parse(text, iprange.IgnoreNames)
		return slices.ContainsFunc(ranges, func(r iprange.Range) bool { return r.Contains(a) })
	})
}

// opens is the server's reading of rules.
func opens(rules []*proto.NetOutRule, a netip.Addr) bool {
	return !slices.ContainsFunc(rules, func(r *proto.NetOutRule) bool { return covers(r.GetDeny(), a) }) &&
		slices.ContainsFunc(rules, func(r *proto.NetOutRule) bool {
			return r.GetInternet() && firewall.OnInternet(a) || r.Network != nil && covers([]string{r.GetNetwork()}, a)
		})
}

func TestRulesMeanWhatWasAskedAlsoDuringAChange(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr {
		return netip.AddrFrom4([4]byte{203, 0, 113, rapid.ByteRange(0, 15).Draw(t, "host")})
	})
	blocks := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(address.Draw(t, "address"), rapid.SampledFrom([]int{32, 31, 30, 29, 24, 0}).Draw(t, "bits")).String()
	}), 0, 4)
	wish := rapid.Custom(func(t *rapid.T) egress {
		return egress{rapid.Ptr(rapid.Bool(), true).Draw(t, "internet"), blocks.Draw(t, "allow"), blocks.Draw(t, "deny")}
	})
	rapid.Check(t, func(t *rapid.T) {
		before, after, a := wish.Draw(t, "before"), wish.Draw(t, "after"), address.Draw(t, "probe")
		wanted := func(e egress) bool { return covers(e.Allow, a) || !isFalse(e.Internet) && !covers(e.Deny, a) }
		rules, beforeErr := before.rules(true)
		next, afterErr := after.rules(true)
		if beforeErr != nil || afterErr != nil || opens(rules, a) != wanted(before) {
			t.Fatalf("%v, %v: rules %v", beforeErr, afterErr, rules)
		}
		for _, request := range ruleChanges("x", slices.Clone(rules), next) {
			switch r := request.(type) {
			case *proto.NetOutRequest:
				rules = append(rules, &proto.NetOutRule{Network: r.Network, Internet: r.Internet, Deny: r.Deny})
			case *proto.NetOutRemoveRequest:
				count := len(rules)
				if rules = slices.DeleteFunc(rules, func(old *proto.NetOutRule) bool {
					return old.GetNetwork() == r.GetNetwork() && old.GetInternet() == r.GetInternet() && slices.Equal(old.Deny, r.Deny)
				}); len(rules) == count {
					t.Fatalf("%v removes nothing", r)
				}
			}
			if wanted(before) == wanted(after) && opens(rules, a) != wanted(after) {
				t.Fatalf("after %v the rules are %v", request, rules)
			}
		}
		if opens(rules, a) != wanted(after) {
			t.Fatalf("the rules end as %v", rules)
		}
	})
}

func FuzzEgress(f *testing.F) {
	f.Add("203.0.113.0/24,*.example.org,8.8.8.8", "0.0.0.0/0,::/0")
	f.Add("8.0.0.0/6", "0.0.0.0/1,128.0.0.0/1")
	f.Add("::ffff:10.0.0.1,010.0.0.1,167772161", "0.0.0.0/0")
	f.Fuzz(func(t *testing.T, allow, deny string) {
		comma := func(r rune) bool { return r == ',' }
		rules, _ := egress{Allow: strings.FieldsFunc(allow, comma), Deny: strings.FieldsFunc(deny, comma)}.rules(true)
		for _, closed := range firewall.NotInternet() {
			if r := iprange.Of(closed); opens(rules, r.First) || opens(rules, r.Last) {
				t.Errorf("%v opens %s", rules, closed)
			}
		}
	})
}
