//go:build !guest

package firewall

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

// The rules are filled in by reflection, so a field that AppendJSON lacks fails this.
func TestRulesAreStoredAsEncodingJSONWould(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) (r Rule) {
		for _, field := range reflect.ValueOf(&r).Elem().Fields() {
			switch value := field.Addr().Interface().(type) {
			case *protocol:
				*value = rapid.SampledFrom([]protocol{tcp, udp, icmp, anyProtocol, `"`}).Draw(t, "protocol")
			case *netip.Addr:
				*value = netip.AddrFrom4(rapid.Make[[4]byte]().Draw(t, "address"))
			case *string:
				*value = rapid.OneOf(rapid.Just(""), rapid.String()).Draw(t, "text")
			case *bool:
				*value = rapid.Bool().Draw(t, "flag")
			case *uint16:
				*value = rapid.Uint16().Draw(t, "port")
			case *int32:
				*value = rapid.Int32().Draw(t, "number")
			default:
				t.Fatalf("this test cannot fill in a %T", value)
			}
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SliceOfN(rule, 1, 4).Draw(t, "rules")
		want, err := json.Marshal(rules)
		if got := AppendJSON([]byte("x"), rules); err != nil || string(got) != "x"+string(want) {
			t.Fatalf("got %s, want x%s (%v)", got, want, err)
		}
	})
}
