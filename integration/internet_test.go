//go:build !guest

package integration_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
)

func TestInternetOpensOnlyPublicAddresses(t *testing.T) {
	// The pool is a public range here, so that nothing else shuts it.
	pool := harness.Set("network.pool_network", "192.0.2.0/26")
	public := []string{
		harness.RemoteIP, harness.OutsideIP, "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "169.253.255.255",
		"169.255.0.0", "172.15.255.255", "172.32.0.0", "192.167.255.255", "192.169.0.0", "223.255.255.254",
	}
	shut := []string{
		"10.0.0.1", "10.255.255.254", "100.64.0.1", "100.127.255.254", "169.254.0.1", "169.254.255.254",
		"172.16.0.1", "172.31.255.254", "192.168.0.1", "192.168.255.254", "192.0.2.62",
	}
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		netUnlimitICMP(h)
		// All of these addresses belong to the test's own outside.
		h.Outside.Sh(`for ip; do ip address replace $ip/32 dev lo; done`, slices.Concat(public, shut)...)
		for _, ip := range slices.Concat(public, shut) {
			netServe(t, h.Outside, "remote", netAt(ip, 80))
		}
		c, other := netCreateWith(t, h, "c", "--internet"), netCreateWith(t, h, "other", "")
		netServe(t, other, "other", ":80")
		netServe(t, h, "host", ":80")
		open := "remote sees " + h.IP
		netAcrossRestarts(t, h, func() {
			for _, ip := range public {
				netExpectBoth(t, c, netAt(ip, 80), open)
			}
			for _, ip := range append([]string{h.IP, c.gateway, other.gateway, other.ip}, shut...) {
				netExpectBoth(t, c, netAt(ip, 80), netRejected)
			}
			netExpectBoth(t, other, netAt(harness.RemoteIP, 80), netRejected)
		})
		if !netPing(t, c, harness.RemoteIP) || netPing(t, c, "10.0.0.1") {
			t.Error("pings do not follow the rule")
		}
		everyAddress := netListen(t, h, "0.0.0.0")
		for _, group := range []string{"224.0.0.1", "255.255.255.255"} {
			if everyAddress.reachedVia(t, c, group) {
				t.Errorf("a datagram to %s reached the host", group)
			}
		}

		netCtl(t, h, "net_out c --network 10.0.0.1")
		netExpect(t, c, "tcp", "10.0.0.1:80", open)
		netCtl(t, h, "net_out other --internet --port 80")
		netExpect(t, other, "tcp", netAt(harness.RemoteIP, 80), open)
		netExpect(t, other, "udp", netAt(harness.RemoteIP, 80), netRejected)

		t.Log("the host takes a public address while no server runs")
		h.Kill()
		taken := netAt(harness.RemoteIP, 80)
		flow := netDial(t, c, "udp", taken)
		netExpectOn(t, flow, open)
		h.Sh("ip address add $1/32 dev eth0", harness.RemoteIP)
		netExpectBoth(t, c, taken, netRejected)
		netExpectOn(t, flow, netRejected)
		h.Sh("ip address del $1/32 dev eth0", harness.RemoteIP)
		netExpectBoth(t, c, taken, open)
		h.Start()
	}, pool)
}

func TestDenyWinsOverAnyAllow(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		netUnlimitICMP(h)
		one, two := netAt(harness.RemoteIP, 80), netAt(harness.OtherRemoteIP, 80)
		for _, address := range []string{one, two, netAt(harness.OtherRemoteIP, 81)} {
			netServe(t, h.Outside, "remote", address)
		}
		netServe(t, h, "host", netAt(h.IP, 80))
		c, other := netCreateWith(t, h, "c", "--internet --deny "+harness.RemoteIP), netCreateWith(t, h, "other", "")
		open := "remote sees " + h.IP
		netCtl(t, h, "net_out c --protocol ALL --network "+harness.RemoteIP) // later, and more exact

		remote, local, kept := netDial(t, c, "tcp", two), netDial(t, c, "tcp", netAt(h.IP, 80)), netDial(t, c, "udp", two)
		netExpectOn(t, remote, open)
		netExpectOn(t, local, "host sees "+c.ip)
		netCtl(t, h, "net_out c --port 80 --deny 203.0.113.0/24 --deny "+h.IP)
		netExpectOn(t, remote, netRejected)
		netExpectOn(t, local, netRejected)
		netExpectOn(t, kept, open)
		netAcrossRestarts(t, h, func() {
			netExpectBoth(t, c, one, netRejected)
			netExpect(t, c, "tcp", two, netRejected)
			netExpect(t, c, "tcp", netAt(h.IP, 80), netRejected)
			netExpect(t, c, "udp", two, open)
			netExpect(t, c, "tcp", netAt(harness.OtherRemoteIP, 81), open)
			netExpectBoth(t, other, one, open)
		})

		// A denial is about what the container opens, not about who may call it.
		netServe(t, c, "app", ":80")
		netCtl(t, h, "net_out c --deny 0.0.0.0/0")
		netExpect(t, h.Outside, "tcp", netAt(h.IP, c.mapPort(netTCP, 0, 80)), "app sees "+harness.OutsideIP)
		netCtl(t, h, "net_out_remove c --deny 0.0.0.0/0 --deny "+harness.RemoteIP)
		netExpect(t, c, "udp", one, open)
	}, harness.Set("network.allow_networks", []string{"203.0.113.0/24"}), harness.Set("network.allow_host_access", true))
}

func TestDenyWinsOverAGroup(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		web, db := groupMember(t, h, "web", "shop"), groupMember(t, h, "db", "shop")
		open := netDial(t, web, "tcp", db.ip+":7")
		netExpectOn(t, open, "db sees "+web.ip)
		netCtl(t, h, "net_out web --deny "+db.ip)
		netExpectOn(t, open, netRejected)
		netExpectBoth(t, web, db.ip+":7", netRejected)
		netExpectBoth(t, db, web.ip+":7", "web sees "+db.ip)
		netCtl(t, h, "net_out_remove web --deny "+db.ip)
		netExpectBoth(t, web, db.ip+":7", "db sees "+web.ip)
	})
}

func TestAppReachesTheInternetUntilAnUpdateShutsIt(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	h.Outside.Sh(`ip address add 10.0.0.1/32 dev lo`)
	public, private := netAt(harness.OutsideIP, 80), netAt("10.0.0.1", 80)
	netServe(t, h.Outside, "remote", public)
	netServe(t, h.Outside, "remote", private)
	reaches := func(address string) bool {
		instance := h.Container(shopInstances(t, h)[0].Handle)
		return instance.Run("nc "+strings.Replace(address, ":", " ", 1)+" </dev/null").Status == 0
	}

	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "--internet")
	appCtl(t, h, "update", "web", "-e", "OTHER=1")
	if !reaches(public) || reaches(private) {
		t.Errorf("with --internet: public %v, private %v", reaches(public), reaches(private))
	}
	appCtl(t, h, "update", "web", "--internet=false")
	if reaches(public) {
		t.Error("the internet is still open")
	}
}
