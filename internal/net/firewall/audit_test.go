package firewall

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/warden/warden/netin"
)

func TestAudit(t *testing.T) {
	web := everything(tcp)
	web.LowPort, web.HighPort = 80, 80
	options := testOptions()
	p := newPlan(options)
	p.set(Policy{
		ID: "a", Address: netip.MustParseAddr("10.254.0.2"), Egress: []Rule{web},
		Mappings: []netin.Mapping{{Protocol: netin.UDP, Host: 53, Container: 5353}},
	})
	isLocal := func(a netip.Addr) bool { return a.String() == "192.0.2.1" || a.String() == "10.254.0.1" }
	judge := newAudit(p, options, isLocal)

	for name, test := range map[string]struct {
		protocol                      protocol
		from, to, seenAs, deliveredTo string
		wrong                         bool
	}{
		"allowed":             {tcp, "10.254.0.2:9", "192.0.2.9:80", "192.0.2.1:9", "", false},
		"allow_networks":      {udp, "10.254.0.6:9", "203.0.113.9:9", "192.0.2.1:9", "", false},
		"not masqueraded":     {tcp, "10.254.0.2:9", "192.0.2.9:80", "", "", true},
		"other port":          {tcp, "10.254.0.2:9", "192.0.2.9:81", "192.0.2.1:9", "", true},
		"no policy":           {tcp, "10.254.0.6:9", "192.0.2.9:80", "192.0.2.1:9", "", true},
		"allowed container":   {tcp, "10.254.0.2:9", "10.254.0.6:80", "", "", false},
		"denied container":    {tcp, "10.254.0.6:9", "10.254.0.2:80", "", "", true},
		"to the host":         {tcp, "10.254.0.2:9", "10.254.0.1:80", "", "", true},
		"from the host":       {tcp, "10.254.0.1:9", "10.254.0.2:22", "", "", false},
		"routed from outside": {tcp, "192.0.2.9:9", "10.254.0.2:22", "", "", true},
		"mapped":              {udp, "192.0.2.9:9", "192.0.2.1:53", "", "10.254.0.2:5353", false},
		"no longer mapped":    {udp, "192.0.2.9:9", "192.0.2.1:54", "", "10.254.0.2:5353", true},
		"missed its mapping":  {udp, "192.0.2.9:9", "192.0.2.1:53", "", "", true},
		"the host's lookup":   {udp, "192.0.2.1:9", "192.0.2.9:53", "", "", false},
		"the host's service":  {tcp, "192.0.2.9:9", "192.0.2.1:53", "", "", false},
		"someone else's DNAT": {udp, "192.0.2.9:9", "192.0.2.1:53", "", "172.17.0.2:53", false},
	} {
		f := flow{
			protocol:    test.protocol,
			source:      netip.MustParseAddrPort(test.from),
			destination: netip.MustParseAddrPort(test.to),
			seenAs:      netip.MustParseAddrPort(cmp.Or(test.seenAs, test.from)),
			deliveredTo: netip.MustParseAddrPort(cmp.Or(test.deliveredTo, test.to)),
		}
		if got := judge.wrong(f); got != test.wrong {
			t.Errorf("%s: wrong = %t, want %t", name, got, test.wrong)
		}
	}
}
