package integration_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
)

// forwardingSettings returns the routing rules, and the switches of all
// interfaces but the containers'.
func forwardingSettings(h *harness.Host) string {
	return h.Sh("ip rule; cd /proc/sys/net/ipv4/conf; grep . */forwarding | grep -v ^w-")
}

func awaitLog(t *testing.T, h *harness.Host, text string) {
	t.Helper()
	harness.WaitFor(t, "the log to say "+text, func() bool { return strings.Contains(h.Log(), text) })
}

// expectRouting asks the kernel what the host does with a packet from the
// network behind it to the outside. It also sends one if that is to pass.
func expectRouting(t *testing.T, h, behind *harness.Host, want bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		result := h.Exec("ip", "route", "get", harness.RemoteIP, "from", "172.20.0.2", "iif", "back0")
		if routes := strings.Contains(result.Stdout, "dev eth0"); routes != want {
			return fmt.Errorf("the host routes: %t, want %t: %v", routes, want, result)
		}
		return nil
	})
	if want {
		netExpect(t, behind, "tcp", netAt(harness.RemoteIP, 80), "remote sees 172.20.0.2")
	}
}

func TestOnlyContainersTrafficIsForwarded(t *testing.T) {
	h := harness.Start(t, harness.Set("network.allow_networks", []string{harness.RemoteIP}))
	c := netCreate(t, h, nil)
	port := c.mapPort(netTCP, 0, 80)
	netServe(t, c, "app", ":80")
	netServe(t, h, "host", ":80")
	netServe(t, h.Outside, "remote", ":80")

	// A second network appears, with a machine that takes the host for a router.
	behind := h.Peer()
	behind.Sh(fmt.Sprintf("ip link add back1 type veth peer back0 netns %d", h.Pid()))
	h.Sh("ip addr add 172.20.0.1/24 dev back0; ip link set back0 up")
	behind.Sh("ip addr add 172.20.0.2/24 dev back1; ip link set back1 up; ip route replace default via 172.20.0.1")
	h.Outside.Sh("ip route add 172.20.0.0/24 via " + h.IP)
	containersWork := func() {
		t.Helper()
		netExpect(t, behind, "tcp", netAt("172.20.0.1", port), "app sees 172.20.0.2")
		netExpect(t, behind, "tcp", netAt("172.20.0.1", 80), "host sees 172.20.0.2")
		netExpect(t, h.Outside, "tcp", netAt(h.IP, port), "app sees "+harness.OutsideIP)
		netExpect(t, h, "tcp", netAt("127.0.0.1", port), "app sees "+c.gateway)
		netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
	}
	netAcrossRestarts(t, h, func() {
		containersWork()
		expectRouting(t, h, behind, false)
	})

	t.Log("with the server dead and the firewall flushed")
	h.Kill()
	h.ReloadFirewall()
	expectRouting(t, h, behind, false)
	// A datagram that was routed would arrive before the one that the host sends later.
	sink := h.Outside.ListenPacket("udp4", ":81")
	for _, send := range []struct {
		from netPlace
		text string
	}{{behind, "routed"}, {h, "last"}} {
		_, err := netDial(t, send.from, "udp", netAt(harness.RemoteIP, 81)).Write([]byte(send.text))
		mustDo(t, err)
	}
	first := make([]byte, 10)
	if n, _, err := sink.ReadFrom(first); string(first[:n]) != "last" {
		t.Errorf("the outside first received %q (%v)", first[:n], err)
	}
	h.Start()

	t.Log("after a VPN has put its rule first")
	h.Sh("ip route add default via " + harness.OutsideIP + " table 7; ip rule add iif back0 lookup 7")
	expectRouting(t, h, behind, false)
	containersWork()
	h.Sh("ip rule del iif back0 lookup 7")

	t.Log("after another program has turned ip_forward on")
	h.Sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
	expectRouting(t, h, behind, true)
	containersWork()

	t.Log("after the sysctls were turned off")
	h.Sh("cd /proc/sys/net/ipv4; echo 0 >ip_forward; echo 0 >conf/" + c.hostDevice() + "/route_localnet")
	awaitLog(t, h, "forwarding had been turned off")
	awaitLog(t, h, "sysctl=route_localnet")
	containersWork()
	expectRouting(t, h, behind, false)
	h.Sh("ip link del back0")
}

func TestForwardingIsLeftAsItWasFound(t *testing.T) {
	h := harness.New(t)
	for _, change := range []string{"true", "echo 1 >conf/eth0/forwarding", "echo 1 >ip_forward"} {
		h.Sh("cd /proc/sys/net/ipv4; " + change)
		before := forwardingSettings(h)
		h.Start()
		if during := forwardingSettings(h); (during != before) != (change == "true") {
			t.Errorf("after %s, a start changed\n%s\nto\n%s", change, before, during)
		}
		h.Kill()
		h.Start()
		h.Drain()
		if after := forwardingSettings(h); after != before {
			t.Errorf("after %s, the server changed\n%s\nto\n%s", change, before, after)
		}
	}
}
