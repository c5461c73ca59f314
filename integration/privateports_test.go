//go:build !guest

package integration_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// netSecondIP is another address for a host, on the outside's network.
const netSecondIP = "198.51.100.200"

var netTransports = []string{"tcp", "udp"}

// netCtl requires a command of wardenctl, whose words have no spaces, to succeed.
func netCtl(t *testing.T, h *harness.Host, command string) string {
	t.Helper()
	r := h.Ctl(strings.Fields(command)...)
	if r.Status != 0 {
		t.Fatalf("wardenctl %s: %v", command, r)
	}
	return r.Stdout
}

func netCtlRefuses(t *testing.T, h *harness.Host, command, cause string) {
	t.Helper()
	if r := h.Ctl(strings.Fields(command)...); r.Status == 0 || !strings.Contains(r.Stderr, cause) {
		t.Errorf("wardenctl %s: %v, want a failure with %q", command, r, cause)
	}
}

// netCreateWith makes a container with flags of wardenctl create.
func netCreateWith(t *testing.T, h *harness.Host, handle, flags string) netContainer {
	t.Helper()
	netCtl(t, h, "create "+handle+" "+flags)
	return netContainerOf(t, h, h.Container(handle))
}

func netExpectBoth(t *testing.T, from netPlace, address, want string) {
	t.Helper()
	for _, network := range netTransports {
		netExpect(t, from, network, address, want)
	}
}

// netUnlimitICMP lets the host reject datagrams as fast as a test sends them.
func netUnlimitICMP(h *harness.Host) { h.Sh("echo 0 >/proc/sys/net/ipv4/icmp_ratemask") }

func TestPrivatePortsServeOneAddress(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		netUnlimitICMP(h)
		h.Sh("ip address add $1/24 dev eth0", netSecondIP)
		local := netCreateWith(t, h, "local", "-p 127.0.0.1:8080:80 -p 127.0.0.1:8080:80/udp")
		second := netCreateWith(t, h, "second", "-p "+netSecondIP+":8080:80")
		netCtl(t, h, "net_in second -p "+netSecondIP+":8080:80/udp")
		netServe(t, local, "local", ":80")
		netServe(t, second, "second", ":80")
		netAcrossRestarts(t, h, func() {
			netExpectBoth(t, h, "127.0.0.1:8080", "local sees "+local.gateway)
			netExpectBoth(t, h, netAt(netSecondIP, 8080), "second sees "+h.IP)
			netExpectBoth(t, h.Outside, netAt(netSecondIP, 8080), "second sees "+harness.OutsideIP)
			netExpectBoth(t, h.Outside, netAt(h.IP, 8080), netRejected)
			for _, ip := range []string{"127.0.0.2", h.IP, local.gateway} {
				netExpectBoth(t, h, netAt(ip, 8080), netRejected)
			}
		})
		if got := local.Info().GetMappings()[0].GetHostAddress(); got != "127.0.0.1" {
			t.Errorf("Info has the address %q", got)
		}

		netCtlRefuses(t, h, "net_in second -p 127.0.0.1:8080:80", "already in use by a container")
		netCtlRefuses(t, h, "net_in second -p 8080:80", "already in use by a container")
		netCtl(t, h, "net_in local -p 127.0.0.2:8080:80")
		netCtlRefuses(t, h, "net_in_remove local 8080", "mapped on several addresses")
		cut, kept := netDial(t, h, "tcp", "127.0.0.1:8080"), netDial(t, h, "tcp", "127.0.0.2:8080")
		netCtl(t, h, "net_in_remove local 8080 --host_address 127.0.0.1")
		netExpectOn(t, cut, netRejected)
		netExpectOn(t, kept, "local sees "+local.gateway)
	})
}

func TestLoopbackStaysTheHostsOwn(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		const loopback = "127.0.0.1"
		app := netCreateWith(t, h, "app", "-p 127.0.0.1:9:9/udp")
		other := netCreateWith(t, h, "other", "")
		netCtl(t, h, "net_out other --network 0.0.0.0/0 --protocol ALL")
		mapped, service := netListen(t, app, app.ip), netListen(t, h, "127.0.0.2")

		// Each sender routes 127/8 to the host, as only its administrator could.
		const routeLoopback = `echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
			ip address del 127.0.0.1/8 dev lo; ip route add 127.0.0.0/8 via $1`
		h.Outside.Sh(routeLoopback, h.IP)
		h.Sh(`nsenter -n -t "$2" sh -ec "$3" sh "$1"`, other.gateway, strconv.Itoa(other.pid), routeLoopback)
		check := func() {
			for name, from := range map[string]netPlace{"another host": h.Outside, "a container": other} {
				if mapped.reachedVia(t, from, loopback) {
					t.Errorf("%s reaches a port that is mapped on loopback", name)
				}
				if service.reachedFrom(t, from) {
					t.Errorf("%s reaches a service on the host's loopback", name)
				}
			}
		}
		netAcrossRestarts(t, h, func() {
			check()
			if !mapped.reachedVia(t, h, loopback) {
				t.Error("the host does not reach the mapped port")
			}
		})
		h.Kill()
		h.ReloadFirewall()
		check()
		h.Start()
		if on := h.Sh("cd /proc/sys/net/ipv4/conf; cat all/route_localnet default/route_localnet eth0/route_localnet"); on != "0\n0\n0\n" {
			t.Errorf("route_localnet is %q for all, default and eth0", on)
		}
	}, harness.Set("network.allow_host_access", true))
}

func TestContainersReachMappedPortsAsTheirRulesAllow(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		netUnlimitICMP(h)
		h.Sh("ip address add $1/24 dev eth0", netSecondIP)
		app := netCreateWith(t, h, "app", "-p 8080:80 -p 8080:80/udp -p 8081:80")
		other := netCreate(t, h, &proto.CreateRequest{Handle: new("other")})
		netServe(t, app, "app", ":80")
		netServe(t, h, "host", ":8082")
		mapped, served := netAt(h.IP, 8080), "app sees "+app.gateway

		// Neither of these names the host.
		netCtl(t, h, "net_out other --internet")
		netCtl(t, h, "net_out other --protocol ALL --network "+app.ip)
		netExpectBoth(t, app, mapped, netRejected)
		netExpectBoth(t, other, mapped, netRejected)

		netCtl(t, h, "net_out app --protocol ALL --network "+h.IP)
		netCtl(t, h, "net_out other --port 8080 --network "+h.IP)
		netAcrossRestarts(t, h, func() {
			netExpectBoth(t, app, mapped, served)
			netExpect(t, other, "tcp", mapped, served)
			netExpect(t, other, "udp", mapped, netRejected)
			netExpect(t, other, "tcp", netAt(h.IP, 8081), netRejected)
			netExpectBoth(t, app, netAt(netSecondIP, 8080), netRejected)
			netExpectBoth(t, app, netAt(h.IP, 8082), netRejected) // the host's own services stay shut
		})

		own, others := netDial(t, app, "tcp", mapped), netDial(t, other, "tcp", mapped)
		h.Restart()
		netExpectOn(t, own, served)
		netCtl(t, h, "net_out app --port 8080 --deny "+h.IP)
		netExpectOn(t, own, netRejected)
		netExpect(t, app, "tcp", mapped, netRejected)
		netExpect(t, app, "tcp", netAt(h.IP, 8081), served)
		netExpectOn(t, others, served)
		netCtl(t, h, "net_out_remove other --port 8080 --network "+h.IP)
		netExpectOn(t, others, netRejected)
	})
}

func TestBadHostAddressesAreRefused(t *testing.T) {
	h := harness.Start(t)
	netCtl(t, h, "create web")
	h.Listen("tcp", "127.0.0.1:8000")
	before := netRules(h)
	for command, cause := range map[string]string{
		"create -p 192.0.2.1:80:80":                "192.0.2.1 is not an address of this host",
		"create -p 224.0.0.1:80:80":                "224.0.0.1 is not an address of this host",
		"create -p 198.51.100.255:80:80":           "198.51.100.255 is not an address of this host",
		"create -p localhost:80:80":                `"localhost" is not an IPv4 address`,
		"create -p [::1]:80:80":                    "containers have no IPv6",
		"create -p 127.0.0.1:80":                   "want [[ADDRESS:]HOST:]CONTAINER",
		"create -p 127.0.0.1:8000:80":              "in use by a process on the host",
		"net_in web --host_address ::1":            "is IPv6",
		"net_in web --host_address 127.0.0.1/8":    "is not an IPv4 address",
		"net_in_remove web 80 --host_address 1.2.": "is not an IPv4 address",
	} {
		netCtlRefuses(t, h, command, cause)
	}
	mustList(t, h, "web")
	if after := netRules(h); after != before {
		t.Errorf("the rules changed to\n%s", after)
	}
	netCtl(t, h, "net_in web -p "+h.IP+":8000:80") // the process has only 127.0.0.1
}
