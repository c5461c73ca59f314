//go:build !guest

package integration_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
)

// netExpectRules compares Info's rules, each written as its values.
func netExpectRules(t *testing.T, c netContainer, want ...string) {
	t.Helper()
	var got []string
	for _, r := range c.Info().GetNetOut() {
		words := fmt.Sprint(r.GetProtocol(), " ", r.GetNetwork(), " ", r.GetPortRange())
		for _, network := range r.GetDeny() {
			words += " deny " + network
		}
		if r.GetInternet() {
			words += " internet"
		}
		if r.Port != nil {
			words += fmt.Sprint(" ", r.GetPort())
		}
		got = append(got, strings.Join(strings.Fields(words), " "))
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("Info lists %q, want %q", got, want)
	}
}

func TestNetOutRemoveCutsConnections(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		one, two := netAt(harness.RemoteIP, 80), netAt(harness.OtherRemoteIP, 80)
		netServe(t, h.Outside, "remote", one)
		netServe(t, h.Outside, "remote", two)
		pusher := h.Outside.Listen("tcp", ":81")
		empty := netRules(h)
		c, other := netCreateWith(t, h, "c", "--internet --deny 192.0.2.0/24"), netCreateWith(t, h, "other", "--internet")
		netCtl(t, h, "net_out c --log --port_range 80:81 --network "+harness.OtherRemoteIP)
		h.Restart()
		netExpectRules(t, c, "ALL deny 192.0.2.0/24", "ALL internet", "TCP 203.0.113.2 80:81")

		open := "remote sees " + h.IP
		cut := []net.Conn{netDial(t, c, "tcp", one), netDial(t, c, "udp", one)}
		stillAllowed, others := netDial(t, c, "tcp", two), netDial(t, other, "tcp", one)
		for _, conn := range cut {
			netExpectOn(t, conn, open)
		}
		netDial(t, c, "tcp", netAt(harness.RemoteIP, 81))
		pushing := must(pusher.Accept())(t)
		defer pushing.Close()

		netCtl(t, h, "net_out_remove c --internet")
		for _, conn := range append(cut, pushing) { // on the last, the peer speaks first
			netExpectOn(t, conn, netRejected)
		}
		netExpectOn(t, stillAllowed, open)
		netExpectOn(t, others, open)
		netCtlRefuses(t, h, "net_out_remove c --internet", "no such rule")
		netCtlRefuses(t, h, "net_out_remove c --port 80 --network "+harness.OtherRemoteIP, "no such rule")

		netCtl(t, h, "net_out_remove c --port_range 80:81 --network 203.0.113.2/32")
		netExpectOn(t, stillAllowed, netRejected)
		h.Kill()
		h.Start()
		netExpectRules(t, c, "ALL deny 192.0.2.0/24")
		netExpect(t, c, "tcp", two, netRejected)
		netCtl(t, h, "rm c other")
		netAwaitRules(t, h, empty)
	})
}

func TestBadDestinationsAreRefused(t *testing.T) {
	h := harness.Start(t)
	c := netCreateWith(t, h, "web", "")
	before := netRules(h)
	for command, cause := range map[string]string{
		"create --internet --deny 10.0.0.0/33":                  `deny "10.0.0.0/33"`,
		"net_out web --internet --deny 2001:db8::/32":           `deny "2001:db8::/32"`,
		"net_out web --deny 10.0.0.9-10.0.0.1":                  "ends before it begins",
		"net_out web --deny=":                                   `deny ""`,
		"net_out web --deny 10.0.0.1 --log":                     "not with deny alone",
		"net_out web --internet --port 65536":                   "above 65535",
		"net_out web" + strings.Repeat(" --deny 10.0.0.1", 257): "the limit for one request is 256",
		"net_out_remove web":                                    "Please specify network",
	} {
		netCtlRefuses(t, h, command, cause)
	}
	mustList(t, h, "web")
	netExpectRules(t, c)
	if after := netRules(h); after != before {
		t.Errorf("the rules changed to\n%s", after)
	}
	if help := netCtl(t, h, "net_out --help"); !strings.Contains(help, "net_out web --internet") || strings.Contains(help, "0.0.0.0/0") {
		t.Errorf("the help does not lead to --internet:\n%s", help)
	}
}
