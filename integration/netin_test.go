package integration_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	netTCP = proto.PortMapping_TCP
	netUDP = proto.PortMapping_UDP
)

func TestNetInCoversEveryLocalAddress(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		port := c.mapPort(netTCP, 0, 8080)
		netExpect(t, h.Outside, "tcp", netAt(h.IP, port), netRejected) // no proxy accepts for the app
		if rule := fmt.Sprintf("--dport %d -j DNAT --to-destination %s:8080", port, c.ip); !strings.Contains(h.Rules(), rule) {
			t.Errorf("no rule %q in\n%s", rule, h.Rules())
		}
		netServe(t, c, "app", ":8080")
		netExpect(t, h.Outside, "udp", netAt(h.IP, port), netRejected)
		c.mapPort(netUDP, port, 8080)

		const addedLater = "198.51.100.200"
		h.Sh("ip address add $1/24 dev eth0", addedLater)
		netAcrossRestarts(t, h, func() {
			for _, network := range []string{"tcp", "udp"} {
				netExpect(t, h.Outside, network, netAt(h.IP, port), "app sees "+harness.OutsideIP)
				netExpect(t, h.Outside, network, netAt(addedLater, port), "app sees "+harness.OutsideIP)
				netExpect(t, h, network, netAt(h.IP, port), "app sees "+h.IP)
				netExpect(t, h, network, netAt("127.0.0.1", port), "app sees "+c.gateway)
				netExpect(t, h, network, netAt(c.gateway, port), "app sees "+c.gateway)
				netExpect(t, h, network, netAt(c.ip, 8080), "app sees "+c.gateway)
			}
		})
		h.Sh("ip address del $1/24 dev eth0", addedLater)
	})
}

func TestNetInReachesAJob(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(&proto.CreateRequest{Rootfs: new(harness.Busybox(t))})
	port, address := c.NetIn() // the container's port is the host's
	c.Spawn(fmt.Sprintf("echo hello > index.html; httpd -f -p %d", port))
	harness.WaitFor(t, "the job's page", func() bool {
		page, _ := h.Outside.Get("http://" + address)
		return page == "hello\n"
	})
}

func TestNetInCapturesNoOutboundTraffic(t *testing.T) {
	h := harness.Start(t, harness.Set("network.allow_networks", []string{harness.RemoteIP}))
	c, other := netCreate(t, h, nil), netCreate(t, h, nil)
	port := c.mapPort(netTCP, 0, 8080)
	netServe(t, c, "app", ":8080")
	netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, port))
	for _, from := range []netPlace{c, other, h} {
		netExpect(t, from, "tcp", netAt(harness.RemoteIP, port), "remote sees "+h.IP)
	}
	netExpect(t, other, "tcp", netAt(h.IP, port), netRejected)
}

func TestNetInPortPool(t *testing.T) {
	h := harness.Start(t, harness.Set("port.pool_start_port", 62000), harness.Set("port.pool_size", 5))
	a, b := netCreate(t, h, nil), netCreate(t, h, nil)
	take := func(c netContainer, want uint32) {
		t.Helper()
		if got := c.mapPort(netTCP, 0, 80); got != want {
			t.Fatalf("got port %d, want %d", got, want)
		}
	}
	ask := func(host, container uint32) error {
		_, err := b.Client.NetIn(t.Context(), &proto.NetInRequest{Handle: &b.Handle, HostPort: &host, ContainerPort: &container})
		return err
	}
	service := h.Listen("tcp", "127.0.0.1:62001")
	take(a, 62000)
	take(a, 62002)
	a.mapPort(netTCP, 8000, 80)
	mustFail(t, ask(62001, 80), "port 62001 is already in use by a process on the host")
	mustFail(t, ask(65536, 80), "out of range")
	mustFail(t, ask(8001, 65536), "out of range")

	h.Restart()
	mustFail(t, ask(62000, 80), "port 62000 is already in use by a container")
	mustFail(t, ask(8000, 80), "port 8000 is already in use by a container")
	take(b, 62003)
	take(b, 62004)
	if err := ask(0, 80); !errors.Is(err, client.ErrNoPort) || err.Error() != "no port available" {
		t.Errorf("with the pool exhausted: %v", err)
	}

	a.Destroy()
	take(b, 62000)
	take(b, 62002)
	b.mapPort(netTCP, 8000, 80)
	mustDo(t, service.Close())
	take(b, 62001)
}

func TestNetInCatchesUDPFlowsThatBeganBefore(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		netServe(t, c, "app", ":53")
		netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, 5300))
		c.open(&proto.NetOutRequest{Port: new(uint32(5300)), Protocol: proto.NetOutRequest_UDP.Enum()})
		remote, local := netDial(t, h.Outside, "udp", netAt(h.IP, 5300)), netDial(t, h, "udp", "127.0.0.1:5300")
		netExpectOn(t, remote, netRejected)
		netExpectOn(t, local, netRejected)
		netExpect(t, c, "udp", netAt(harness.RemoteIP, 5300), "remote sees "+h.IP)

		c.mapPort(netUDP, 5300, 53)
		netExpectOn(t, remote, "app sees "+harness.OutsideIP)
		netExpectOn(t, local, "app sees "+c.gateway)
		if flows := h.Sh("cat /proc/net/nf_conntrack"); !strings.Contains(flows, "dst="+harness.RemoteIP) {
			t.Errorf("a flow to the same port elsewhere was deleted:\n%s", flows)
		}
	})
}

func TestNetInRemove(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		netServe(t, c, "app", ":80")
		c.mapPort(netTCP, 8000, 80)
		c.mapPort(netUDP, 8000, 80)
		c.mapPort(netTCP, 8001, 80)
		remove := func(protocol proto.PortMapping_Protocol) error {
			return c.Client.NetInRemove(t.Context(), &proto.NetInRemoveRequest{Handle: &c.Handle, HostPort: new(uint32(8000)), Protocol: &protocol})
		}
		wantListed := func(want string) {
			t.Helper()
			var got []string
			for _, m := range c.Info().GetMappings() {
				got = append(got, fmt.Sprintf("%s %d:%d", m.GetProtocol(), m.GetHostPort(), m.GetContainerPort()))
			}
			if strings.Join(got, ", ") != want {
				t.Errorf("Info lists %q, want %s", got, want)
			}
		}
		const served = "app sees " + harness.OutsideIP
		stream := netDial(t, h.Outside, "tcp", netAt(h.IP, 8000))
		datagrams := netDial(t, h.Outside, "udp", netAt(h.IP, 8000))
		kept := netDial(t, h.Outside, "tcp", netAt(h.IP, 8001))
		netExpectOn(t, stream, served)
		h.Restart()
		wantListed("TCP 8000:80, UDP 8000:80, TCP 8001:80")

		mustDo(t, remove(netTCP))
		netExpectOn(t, stream, netRejected)
		netExpectOn(t, datagrams, served)
		mustDo(t, remove(netUDP))
		netExpectOn(t, datagrams, netRejected)
		mustFail(t, remove(netUDP), "no such mapping")

		h.Kill()
		h.Start()
		wantListed("TCP 8001:80")
		netExpect(t, h.Outside, "tcp", netAt(h.IP, 8000), netRejected)
		netExpectOn(t, kept, served)
		netCreate(t, h, nil).mapPort(netTCP, 8000, 80)
	})
}

func TestReusedPortsAndAddressesCarryNothingOver(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		netServe(t, h.Outside, "remote", netAt(harness.RemoteIP, 80))
		first := netCreate(t, h, nil)
		first.mapPort(netTCP, 8000, 80)
		first.mapPort(netUDP, 8000, 80)
		first.open(&proto.NetOutRequest{Network: new(harness.RemoteIP)})
		netServe(t, first, "first", ":80")
		flow := netDial(t, h.Outside, "udp", netAt(h.IP, 8000))
		netExpectOn(t, flow, "first sees "+harness.OutsideIP)
		first.Destroy()

		heir := netCreate(t, h, &proto.CreateRequest{Network: &first.ip})
		if heir.ip != first.ip {
			t.Fatalf("got address %s, want %s", heir.ip, first.ip)
		}
		netServe(t, heir, "heir", ":80")
		netExpectOn(t, flow, netRejected)
		netExpect(t, h.Outside, "tcp", netAt(h.IP, 8000), netRejected)
		netExpect(t, heir, "tcp", netAt(harness.RemoteIP, 80), netRejected)

		next := netCreate(t, h, nil)
		netServe(t, next, "next", ":80")
		next.mapPort(netUDP, 8000, 80)
		netExpectOn(t, flow, "next sees "+harness.OutsideIP)
	})
}
