package netin_test

import (
	"fmt"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/netin"
)

func ExampleMapping_Rule() {
	m := netin.Mapping{Protocol: netin.TCP, Host: 61001, Container: 8080}
	fmt.Println(m.Rule(netip.MustParseAddr("10.254.0.2")))
	// Output: -p tcp -m tcp --dport 61001 -j DNAT --to-destination 10.254.0.2:8080
}

func TestParseRuleInvertsRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := netin.Mapping{
			Protocol:  rapid.SampledFrom([]netin.Protocol{netin.TCP, netin.UDP}).Draw(t, "protocol"),
			Host:      rapid.Uint16Min(1).Draw(t, "host"),
			Container: rapid.Uint16Min(1).Draw(t, "container"),
		}
		address := netip.AddrFrom4(rapid.Make[[4]byte]().Draw(t, "address"))
		if got, to, ok := netin.ParseRule(want.Rule(address)); !ok || got != want || to != address {
			t.Fatalf("got %v to %v (%t), want %v to %v", got, to, ok, want, address)
		}
	})
}

func TestParseRuleRefusesOtherRules(t *testing.T) {
	for _, rule := range []string{
		"",
		"-p tcp -m tcp --dport 80 -j ACCEPT",
		"-p tcp -m udp --dport 80 -j DNAT --to-destination 10.0.0.2:80",
		"-p sctp -m sctp --dport 80 -j DNAT --to-destination 10.0.0.2:80",
		"-p tcp -m tcp --dport 0 -j DNAT --to-destination 10.0.0.2:80",
		"-p tcp -m tcp --dport 80 -j DNAT --to-destination 10.0.0.2",
		"-p tcp -m tcp --dport 80 -j DNAT --to-destination 10.0.0.2:80 --random",
	} {
		if m, _, ok := netin.ParseRule(rule); ok {
			t.Errorf("ParseRule(%q) = %v", rule, m)
		}
	}
}
