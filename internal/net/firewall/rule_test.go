package firewall

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/proto"
)

type request = proto.NetOutRequest

var (
	viaUDP  = proto.NetOutRequest_UDP.Enum()
	viaICMP = proto.NetOutRequest_ICMP.Enum()
	viaAll  = proto.NetOutRequest_ALL.Enum()
	someNet = new("192.0.2.0/24")
)

func TestParseRule(t *testing.T) {
	for want, req := range map[string]*request{
		"-d 192.0.2.7/32 -p tcp ":                            {Network: new(" 192.0.2.7\r\n")},
		"-d 192.0.2.0/24 -p udp ":                            {Network: new("192.0.2.77/24"), Protocol: viaUDP},
		"-p tcp -m iprange --dst-range 192.0.2.1-192.0.2.2 ": {Network: new("192.0.2.1 - 192.0.2.2")},
		"-d 192.0.2.2/31 -p tcp ":                            {Network: new("192.0.2.2-192.0.2.3")},
		"":                                                   {Network: new("0.0.0.0-255.255.255.255"), Protocol: viaAll},
		"-d 192.0.2.0/24 ":                                   {Network: someNet, Port: new(uint32(0)), Protocol: viaAll},
		"-p tcp -m tcp --dport 80 ":                          {Port: new(uint32(80)), Network: new("")},
		"-p tcp -m tcp --dport 0 ":                           {Port: new(uint32(0))},
		"-p tcp -m tcp --dport 1:9 ":                         {Port: new(uint32(80)), PortRange: new(" 1 : 9 ")},
		"-p tcp -m tcp --dport 0:90 ":                        {PortRange: new(":90")},
		"-d 198.51.100.0/24 -p tcp ":                         {Network: new("198.51.100.0/255.255.255.0")},
		"-d 127.0.0.1/32 -p tcp ":                            {Network: new("localhost")},
		"-p udp ":                                            {PortRange: new("0:65535"), Protocol: viaUDP},
		"-d 192.0.2.0/24 -p icmp ":                           {Network: someNet, Protocol: viaICMP, IcmpType: new(int32(-1)), IcmpCode: new(int32(-1))},
		"-d 192.0.2.0/24 -p icmp -m icmp --icmp-type 0 ":     {Network: someNet, Protocol: viaICMP, IcmpType: new(int32(0))},
		"-d 192.0.2.0/24 -p icmp -m icmp --icmp-type 8/0 ":   {Network: someNet, Protocol: viaICMP, IcmpType: new(int32(8)), IcmpCode: new(int32(0))},
	} {
		if rules, err := ParseRules(req); err != nil || len(rules) != 1 || rules[0].match() != want {
			t.Errorf("%v gives %+v (%v), want %q", req, rules, err, want)
		}
	}
}

func TestParseRuleRefuses(t *testing.T) {
	for _, test := range []struct {
		want string
		req  *request
	}{
		{"Please specify network, port, and/or port_range.", &request{Network: new(" ")}},
		{"Port range maximum must be greater than minimum", &request{PortRange: new("9:1")}},
		{"Port range maximum must be greater than minimum", &request{PortRange: new("9:9")}},
		{"is not two ports", &request{PortRange: new("9")}},
		{"is not two ports", &request{PortRange: new("1:65536")}},
		{"above 65535", &request{Port: new(uint32(65536 + 80))}},
		{"not an IPv4 address", &request{Network: new("192.0.2.300")}},
		{"not an IPv4 address", &request{Network: new("::/0")}},
		{"not an IPv4 address", &request{Network: new("192.0.2.0/33")}},
		{"not an IPv4 address", &request{Network: new("192.0.2.1 -j ACCEPT\nCOMMIT")}},
		{"ends before it begins", &request{Network: new("192.0.2.9-192.0.2.1")}},
		{"ALL has no ports", &request{Network: someNet, Port: new(uint32(80)), Protocol: viaAll}},
		{"ALL has no ports", &request{Port: new(uint32(0)), Protocol: viaAll}},
		{"icmp_type 256", &request{Network: someNet, Protocol: viaICMP, IcmpType: new(int32(256))}},
		{"icmp_code -2", &request{Network: someNet, Protocol: viaICMP, IcmpCode: new(int32(-2))}},
		{"unknown protocol", &request{Network: someNet, Protocol: new(proto.NetOutRequest_Protocol(9))}},
	} {
		if _, err := ParseRules(test.req); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%v: error %v, want %q", test.req, err, test.want)
		}
	}
}

func TestWithoutLatestUndoesAWholeRequest(t *testing.T) {
	earlier, _ := ParseRules(&request{Network: someNet})
	latest, _ := ParseRules(&request{Network: new("192.0.2.1,192.0.2.3"), Protocol: viaUDP})
	if got := WithoutLatest(slices.Concat(earlier, latest)); len(latest) != 2 || !slices.Equal(got, earlier) {
		t.Errorf("got %+v of %+v and %+v", got, earlier, latest)
	}
}

var anyRule = rapid.Custom(func(t *rapid.T) Rule {
	r := everything(rapid.SampledFrom([]protocol{tcp, udp, icmp, anyProtocol}).Draw(t, "protocol"))
	if rapid.Bool().Draw(t, "some addresses") {
		first := rapid.Uint32().Draw(t, "first")
		r.First, r.Last = iprange.Address(first), iprange.Address(rapid.Uint32Min(first).Draw(t, "last"))
	}
	if r.Protocol.hasPorts() && rapid.Bool().Draw(t, "some ports") {
		r.LowPort = rapid.Uint16().Draw(t, "low")
		r.HighPort = rapid.Uint16Min(r.LowPort).Draw(t, "high")
	}
	if r.Protocol == icmp {
		r.ICMPType, r.ICMPCode = rapid.Int32Range(-1, 254).Draw(t, "type"), rapid.Int32Range(-1, 255).Draw(t, "code")
	}
	r.Log = (r.Protocol == tcp || r.Protocol == anyProtocol) && rapid.Bool().Draw(t, "log")
	return r
})

func TestRuleSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := anyRule.Draw(t, "rule")
		var got Rule
		text, err := json.Marshal(want)
		if err != nil || json.Unmarshal(text, &got) != nil || got != want || got.Validate() != nil {
			t.Fatalf("%+v came back as %+v from %s", want, got, text)
		}
	})
}
