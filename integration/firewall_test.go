package integration_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// netFailOpen lets packets pass while the firewall is flushed.
var netFailOpen = harness.Set("server.disabled_features", []string{"fail-closed"})

func netAwaitRules(t *testing.T, h *harness.Host, want string) {
	t.Helper()
	harness.WaitFor(t, "these rules:\n"+want, func() bool { return netRules(h) == want })
}

func TestFirewallIsRestored(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		port := c.mapPort(netTCP, 0, 80)
		c.open(&proto.NetOutRequest{Network: new(harness.RemoteIP)})
		netServe(t, c, "app", ":80")
		netServe(t, h.Outside, "remote", ":80")
		want := netRules(h)
		for _, tamper := range []func(){
			h.ReloadFirewall,
			func() { h.Sh("iptables -w -F warden-egress; iptables -w -t nat -F warden-ports") },
			func() { h.Sh("iptables -w -D FORWARD 1; iptables -w -A FORWARD -j warden-forward") },
		} {
			tamper()
			netAwaitRules(t, h, want)
			netExpect(t, h.Outside, "tcp", netAt(h.IP, port), "app sees "+harness.OutsideIP)
			netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
			netExpect(t, c, "tcp", netAt(harness.OtherRemoteIP, 80), netRejected)
		}
	})
}

func TestFirewallWorksOnAHostThatDropsByDefault(t *testing.T) {
	h := harness.Start(t, harness.Set("network.allow_networks", []string{harness.RemoteIP}))
	c := netCreate(t, h, nil)
	port := c.mapPort(netTCP, 0, 80)
	netServe(t, c, "app", ":80")
	netServe(t, h.Outside, "remote", ":80")
	h.Sh("iptables -w -P FORWARD DROP; iptables -w -P INPUT DROP")
	netExpect(t, h.Outside, "tcp", netAt(h.IP, port), "app sees "+harness.OutsideIP)
	netExpect(t, h, "tcp", netAt("127.0.0.1", port), "app sees "+c.gateway)
	netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
	h.Sh("iptables -w -P FORWARD ACCEPT; iptables -w -P INPUT ACCEPT")
}

func TestConnectionsThatSlippedThroughAFlushAreCut(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c, other := netCreate(t, h, nil), netCreate(t, h, nil)
		netServe(t, c, "app", ":80")
		netServe(t, other, "other", ":80")
		netServe(t, h, "host", ":80")
		mapped := netDial(t, h.Outside, "tcp", netAt(h.IP, c.mapPort(netTCP, 0, 80)))
		udpPort := c.mapPort(netUDP, 0, 80)
		want := netRules(h)
		pusher := h.Listen("tcp", ":81")

		h.Signal(syscall.SIGSTOP)
		h.Sh("iptables -w -D FORWARD 1; iptables -w -D INPUT 1; iptables -w -t nat -D PREROUTING 1")
		slipped := []net.Conn{
			netDial(t, c, "tcp", netAt(other.ip, 80)),
			netDial(t, c, "udp", netAt(other.ip, 80)),
			netDial(t, c, "tcp", netAt(c.gateway, 80)),
		}
		for i, name := range []string{"other", "other", "host"} {
			netExpectOn(t, slipped[i], name+" sees "+c.ip)
		}
		netDial(t, c, "tcp", netAt(c.gateway, 81))
		pushing, err := pusher.Accept()
		mustDo(t, err)
		defer pushing.Close()
		missed := netDial(t, h.Outside, "udp", netAt(h.IP, udpPort))
		netExpectOn(t, missed, netRejected)
		h.Signal(syscall.SIGCONT)

		netAwaitRules(t, h, want)
		harness.WaitFor(t, "the repair to be logged", func() bool { return strings.Contains(h.Log(), "are restored") })
		for _, conn := range append(slipped, pushing) { // on the last, the host speaks first
			netExpectOn(t, conn, netRejected)
		}
		netExpectOn(t, missed, "app sees "+harness.OutsideIP)
		netExpectOn(t, mapped, "app sees "+harness.OutsideIP)
	}, netFailOpen)
}

func TestDestroyWorksWhileTheFirewallIsFlushed(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		want := netRules(h)
		c := netCreate(t, h, nil)
		c.mapPort(netTCP, 8000, 80)
		c.open(&proto.NetOutRequest{Port: new(uint32(80))})
		h.ReloadFirewall()
		c.Destroy()
		netAwaitRules(t, h, want)
		netCreate(t, h, nil).mapPort(netTCP, 8000, 80)
	})
}

func TestFailingIptablesFailsOnlyItsRequest(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		c := netCreate(t, h, nil)
		want := netRules(h)
		doomed := netCreate(t, h, nil)
		doomed.mapPort(netTCP, 8000, 80)
		netServe(t, h.Outside, "remote", ":80")

		undo := h.Shim("iptables-restore", "echo out of luck >&2; exit 4")
		_, err := c.Client.NetIn(t.Context(), &proto.NetInRequest{Handle: &c.Handle})
		mustFail(t, err, "iptables-restore: exit status 4: out of luck")
		mustFail(t, c.Client.NetOut(t.Context(), &proto.NetOutRequest{Handle: &c.Handle, Port: new(uint32(80))}), "out of luck")
		doomed.Destroy()
		fresh := netCreate(t, h, nil)
		netExpect(t, fresh, "tcp", netAt(harness.RemoteIP, 80), netRejected)
		fresh.Destroy()
		undo()

		netAwaitRules(t, h, want)
		h.Restart()
		if mappings := c.Info().GetMappings(); len(mappings) > 0 {
			t.Errorf("the failed NetIn left %v", mappings)
		}
		netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), netRejected)
	})
}

func TestFailedNetInReturnsItsPort(t *testing.T) {
	h := harness.Start(t, harness.Set("port.pool_start_port", 62000), harness.Set("port.pool_size", 1))
	c := h.Create(nil)
	undo := h.Shim("iptables-restore", "exit 1")
	_, err := c.Client.NetIn(t.Context(), &proto.NetInRequest{Handle: &c.Handle})
	mustFail(t, err, "iptables-restore")
	undo()
	if port, _ := c.NetIn(); port != 62000 {
		t.Errorf("got port %d, want 62000", port)
	}
}

func TestHangingIptablesDelaysNothingElse(t *testing.T) {
	t.Parallel() // it mostly waits for a deadline
	h := harness.Start(t)
	c, other := netCreate(t, h, nil), netCreate(t, h, nil)
	netServe(t, c, "app", ":80")
	hanging := filepath.Join(h.Dir, "hanging")
	undo := h.Shim("iptables-restore", `"$REAL" "$@"; touch `+hanging+`; sleep 600`)
	failure := make(chan error, 1)
	go func() {
		_, err := c.Client.NetIn(t.Context(), &proto.NetInRequest{Handle: &c.Handle, HostPort: new(uint32(8000)), ContainerPort: new(uint32(80))})
		failure <- err
	}()
	harness.WaitFor(t, "iptables-restore to hang", func() bool { _, err := os.Stat(hanging); return err == nil })
	undo()

	mustDo(t, other.Client.Ping(t.Context()))
	other.Info()
	if len(failure) > 0 {
		t.Error("other requests waited for the hanging one")
	}
	other.Output("true")
	h.Create(nil).Destroy()
	other.mapPort(netTCP, 8001, 80) // gets its turn after the deadline

	mustFail(t, <-failure, "iptables-restore did not finish in time")
	netExpect(t, h.Outside, "tcp", netAt(h.IP, 8000), netRejected) // although the rule had been written
}
