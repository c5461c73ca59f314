package integration_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestOutboundIsRejectedByDefault(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c, other := netCreate(t, h, nil), netCreate(t, h, nil)
		for _, place := range []netPlace{h, h.Outside, other} {
			netServe(t, place, "someone", ":80")
		}
		netAcrossRestarts(t, h, func() {
			for _, ip := range []string{harness.OutsideIP, harness.RemoteIP, other.ip, other.gateway, c.gateway, h.IP} {
				netExpect(t, c, "tcp", netAt(ip, 80), netRejected)
			}
			netExpect(t, c, "udp", netAt(harness.OutsideIP, 80), netRejected)
			netExpect(t, h, "tcp", netAt(other.ip, 80), "someone sees "+other.gateway)
		})
		if r := c.Run("exec 3<>/dev/tcp/" + harness.RemoteIP + "/80"); !strings.Contains(r.Stderr, "Connection refused") {
			t.Errorf("a job's connection: %v", r)
		}

		// Only mappings let in a neighbour that routes the pool through the host.
		h.Outside.Sh("ip route add $1 via $2", other.ip, h.IP)
		netExpect(t, h.Outside, "tcp", netAt(other.ip, 80), netRejected)
	})
}

func TestNetOutOpensWhatItNames(t *testing.T) {
	const one, two = harness.RemoteIP, harness.OtherRemoteIP
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c, other := netCreate(t, h, nil), netCreate(t, h, nil)
		for _, ip := range []string{one, two, harness.OutsideIP} {
			for port := range uint32(8) {
				netServe(t, h.Outside, "remote", netAt(ip, 80+port))
			}
		}
		netServe(t, h, "host", ":81")
		netServe(t, other, "other", ":81")
		c.open(&proto.NetOutRequest{Network: new(one), Port: new(uint32(80))})
		c.open(&proto.NetOutRequest{Port: new(uint32(81))})
		c.open(&proto.NetOutRequest{Network: new("203.0.113.77/24"), Port: new(uint32(82)), PortRange: new(" 83 : 84 ")})
		c.open(&proto.NetOutRequest{Network: new(two + "-203.0.113.9"), Port: new(uint32(86)), Protocol: proto.NetOutRequest_UDP.Enum()})
		other.open(&proto.NetOutRequest{Network: new(one), Protocol: proto.NetOutRequest_ALL.Enum()})
		other.open(&proto.NetOutRequest{Network: new(two)})

		open := "remote sees " + h.IP // masqueraded
		netAcrossRestarts(t, h, func() {
			for _, test := range []struct {
				from        netContainer
				network, ip string
				port        uint32
				want        string
			}{
				{c, "tcp", one, 80, open},
				{c, "tcp", two, 80, netRejected},
				{c, "tcp", two, 81, open},
				{c, "tcp", other.ip, 81, "other sees " + c.ip},
				{c, "tcp", h.IP, 81, netRejected}, // only allow_host_access opens the host
				{c, "tcp", one, 82, netRejected},
				{c, "tcp", one, 83, open},
				{c, "tcp", two, 84, open},
				{c, "tcp", two, 85, netRejected},
				{c, "tcp", harness.OutsideIP, 83, netRejected},
				{c, "udp", two, 86, open},
				{c, "udp", one, 86, netRejected},
				{c, "tcp", two, 86, netRejected},
				{other, "tcp", one, 87, open},
				{other, "udp", one, 87, open},
				{other, "tcp", two, 87, open},
				{other, "udp", two, 87, netRejected},
				{other, "tcp", harness.OutsideIP, 81, netRejected},
			} {
				netExpect(t, test.from, test.network, netAt(test.ip, test.port), test.want)
			}
		})
	})
}

func TestNetOutRefusesBadRules(t *testing.T) {
	h := harness.Start(t)
	c, conn, before := h.Create(nil), h.Connect(), netRules(h)
	for want, request := range map[string]*proto.NetOutRequest{
		"Please specify network, port, and/or port_range.":         {},
		"Port range maximum must be greater than minimum":          {PortRange: new("90:80")},
		`network "0/0\n-F" is not an IPv4 address, block or range`: {Network: new("0/0\n-F")},
		"protocol ICMP has no ports":                               {Port: new(uint32(80)), Protocol: proto.NetOutRequest_ICMP.Enum()},
	} {
		request.Handle = &c.Handle
		if reply, _ := conn.Call(request).(*proto.ErrorResponse); reply.GetMessage() != want {
			t.Errorf("%v: reply %v, want %q", request, reply, want)
		}
	}
	if after := netRules(h); after != before {
		t.Errorf("the rules changed to\n%s", after)
	}
}

// netRules returns the host's rules without comments and counters.
func netRules(h *harness.Host) string {
	return strings.Join(regexp.MustCompile(`(?m)^-A .*`).FindAllString(h.Rules(), -1), "\n")
}

// netPing reports whether a job's ping is answered. One that is not must be rejected.
func netPing(t *testing.T, c netContainer, arguments string) bool {
	t.Helper()
	r := c.Run(fmt.Sprintf("ping -n -c 1 -w %.0f %s", harness.Patience().Seconds(), arguments))
	if r.Status != 0 && !strings.Contains(r.Stdout, "Unreachable") {
		t.Fatalf("ping %s: %v", arguments, r)
	}
	return r.Status == 0
}

func TestNetOutICMP(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		if !netPing(t, c, "127.0.0.1") {
			t.Error("the container cannot ping itself")
		}
		for i, test := range []struct {
			kind, code int32
			want       bool
		}{{-1, -1, true}, {8, -1, true}, {8, 0, true}, {-1, 0, true}, {0, -1, false}, {8, 1, false}, {-1, 1, false}} {
			ip := fmt.Sprintf("203.0.113.%d", 10+i)
			h.Outside.Sh("ip address add $1/32 dev lo", ip)
			c.open(&proto.NetOutRequest{Network: &ip, Protocol: proto.NetOutRequest_ICMP.Enum(), IcmpType: &test.kind, IcmpCode: &test.code})
			if got := netPing(t, c, ip); got != test.want {
				t.Errorf("type %d, code %d: answered = %t", test.kind, test.code, got)
			}
		}
		h.Restart()
		if !netPing(t, c, "203.0.113.13") || netPing(t, c, harness.RemoteIP) {
			t.Error("a restart changed which pings are answered")
		}
	})
}

func TestNetOutLogsByTheLatestMatchingRule(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, 80))
		netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, 81))
		logRule := regexp.MustCompile(`(?m)^\[(\d+):\d+\] -A warden-i-` + c.id + ` .*-j LOG --log-prefix "warden-i-` + c.id + ` "$`)
		count := func() (n int) {
			rule := logRule.FindStringSubmatch(h.Sh("iptables-save -c"))
			if rule == nil {
				t.Fatalf("no LOG rule in\n%s", h.Rules())
			}
			_, _ = fmt.Sscan(rule[1], &n)
			return n
		}
		expectLogged := func(network string, port uint32, want int) {
			t.Helper()
			before := count()
			netExpect(t, c, network, netAt(harness.RemoteIP, port), "remote sees "+h.IP)
			if got := count() - before; got != want {
				t.Errorf("%s to port %d logged %d packets, want %d", network, port, got, want)
			}
		}
		quiet := &proto.NetOutRequest{Port: new(uint32(80))}
		c.open(quiet)
		c.open(&proto.NetOutRequest{Network: new(harness.RemoteIP), Protocol: proto.NetOutRequest_ALL.Enum(), Log: new(true)})
		expectLogged("tcp", 80, 1)
		expectLogged("udp", 80, 0)
		c.open(quiet)
		netAcrossRestarts(t, h, func() {
			expectLogged("tcp", 80, 0)
			expectLogged("tcp", 81, 1)
		})

		// Only the guest's kernel is ours to have log from every network namespace.
		if harness.InGuest() {
			log := make([]byte, 4<<20)
			n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
			mustDo(t, err)
			if line := "warden-i-" + c.id + " IN=" + c.hostDevice() + ` .* DPT=81 .*SYN`; !regexp.MustCompile(line).Match(log[:n]) {
				t.Errorf("the kernel's log has no line like %q", line)
			}
		}
	}, harness.Set("network.allow_networks", []string{harness.RemoteIP}))
}

func TestAllowNetworksAndHostAccess(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, 80))
		netServe(t, h.Outside, "remote", netAt(harness.OutsideIP, 80))
		netServe(t, h, "host", netAt(h.IP, 80))
		netAcrossRestarts(t, h, func() {
			for _, network := range []string{"tcp", "udp"} {
				netExpect(t, c, network, netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
				netExpect(t, c, network, netAt(h.IP, 80), "host sees "+c.ip)
			}
			netExpect(t, c, "tcp", netAt(harness.OutsideIP, 80), netRejected)
		})

		// New settings reach running containers and their connections.
		remote, local := netDial(t, c, "tcp", netAt(harness.RemoteIP, 80)), netDial(t, c, "tcp", netAt(h.IP, 80))
		h.Restart(harness.Unset("network.allow_networks"), harness.Unset("network.allow_host_access"))
		netExpectOn(t, remote, netRejected)
		netExpectOn(t, local, netRejected)
	},
		harness.Set("network.allow_networks", []string{"203.0.113.0/24"}),
		harness.Set("network.deny_networks", []string{"0.0.0.0/0", harness.RemoteIP}),
		harness.Set("network.allow_host_access", true))
}

func TestContainerOutsideANewPoolKeepsItsNetwork(t *testing.T) {
	h := harness.Start(t)
	c := netCreate(t, h, nil)
	netServe(t, h.Outside, "remote", ":80")
	c.open(&proto.NetOutRequest{Port: new(uint32(80))})
	h.Restart(harness.Set("network.pool_network", "10.200.0.0/24"))
	netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
	netExpect(t, c, "tcp", netAt(harness.RemoteIP, 81), netRejected)
}

func TestMTU(t *testing.T) {
	h := harness.Start(t, harness.Set("network.mtu", 1400), harness.Set("network.allow_networks", []string{harness.RemoteIP}))
	c := netCreate(t, h, nil)
	for _, link := range []string{h.Sh("ip link show $1", c.hostDevice()), c.Output("ip link show " + c.device())} {
		if !strings.Contains(link, " mtu 1400 ") {
			t.Errorf("want MTU 1400: %s", link)
		}
	}
	const headers = 28
	if !netPing(t, c, fmt.Sprintf("-M do -s %d %s", 1400-headers, harness.RemoteIP)) {
		t.Error("a packet of the MTU's size is rejected")
	}
	if r := c.Run(fmt.Sprintf("ping -c 1 -w 1 -M do -s %d %s", 1401-headers, harness.RemoteIP)); !strings.Contains(strings.ToLower(r.Stderr), "message too long") {
		t.Errorf("a packet above the MTU: %v", r)
	}
}
