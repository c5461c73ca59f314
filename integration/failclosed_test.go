//go:build !guest

package integration_test

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// netSink is a UDP port that shows which datagrams got through, with no need
// for a reply to get back.
type netSink struct {
	net.PacketConn
	where netPlace
	ip    string
}

const netSinkPort = 9

func netListen(t *testing.T, where netPlace, ip string) netSink {
	sink := netSink{where: where, ip: ip}
	mustDo(t, where.Do(func() (err error) {
		sink.PacketConn, err = net.ListenPacket("udp4", netAt(ip, netSinkPort))
		return err
	}))
	t.Cleanup(func() { _ = sink.Close() })
	return sink
}

// reachedFrom sends a datagram, and then one from the sink's own namespace. A
// veth pair delivers within the sender's system call, so the first comes first.
func (s netSink) reachedFrom(t *testing.T, from netPlace) bool {
	t.Helper()
	return s.reachedVia(t, from, s.ip)
}

// reachedVia is reachedFrom for a datagram to another address than the sink's.
func (s netSink) reachedVia(t *testing.T, from netPlace, ip string) bool {
	t.Helper()
	for i, conn := range []net.Conn{netDial(t, from, "udp", netAt(ip, netSinkPort)), netDial(t, s.where, "udp", netAt(s.ip, netSinkPort))} {
		_, err := fmt.Fprint(conn, i)
		mustDo(t, err)
	}
	mustDo(t, s.SetReadDeadline(time.Now().Add(harness.Patience())))
	var got []byte
	for buffer := make([]byte, 1); !slices.Contains(got, '1'); got = append(got, buffer[0]) {
		_, _, err := s.ReadFrom(buffer)
		mustDo(t, err)
	}
	return slices.Contains(got, '0')
}

func TestAFlushOpensNothing(t *testing.T) {
	netOnEachBackend(t, func(t *testing.T, h *harness.Host) {
		// The first container is made as by a release that does not fail closed.
		inherited := netCreate(t, h, nil)
		h.Restart(harness.Unset("server.disabled_features"))
		fresh := netCreate(t, h, &proto.CreateRequest{NetOut: []*proto.NetOutRule{{Internet: new(true), Deny: []string{harness.RemoteIP}}}})
		h.Outside.Sh("ip route add 10.254.0.0/16 via $1", h.IP)
		netServe(t, h.Outside, "remote", netAt(harness.OtherRemoteIP, 80))
		remote, host := netListen(t, h.Outside, harness.RemoteIP), netListen(t, h, h.IP)
		inInherited, inFresh := netListen(t, inherited, inherited.ip), netListen(t, fresh, fresh.ip)
		reached := func() (open []string) {
			for _, path := range []struct {
				name string
				from netPlace
				to   netSink
			}{
				{"inherited to the world", inherited, remote}, {"fresh to the world", fresh, remote},
				{"inherited to the host", inherited, host}, {"fresh to the host", fresh, host},
				{"inherited to its neighbour", inherited, inFresh}, {"fresh to its neighbour", fresh, inInherited},
			} {
				if path.to.reachedFrom(t, path.from) {
					open = append(open, path.name)
				}
			}
			return open
		}

		h.Sh("ip xfrm policy flush")
		harness.WaitFor(t, "the policies to be restored", func() bool { return strings.Contains(h.Log(), "XFRM policies had been deleted") })
		h.Kill()
		h.Sh("iptables-save > $1/rules", h.Dir)
		flushes := []string{
			"iptables -w -F",
			"iptables -w -t nat -F",
			"iptables -w -t mangle -F",
			"iptables -w -F; iptables -w -t nat -F",
			"iptables -w -F; iptables -w -t nat -F; iptables -w -t mangle -F",
			"iptables -w -F FORWARD; iptables -w -F INPUT",
			"iptables -w -F warden-forward; iptables -w -F warden-input",
			"for t in filter nat mangle; do iptables -w -t $t -F; iptables -w -t $t -X; done",
			"iptables -w -I FORWARD -j ACCEPT; iptables -w -I INPUT -j ACCEPT",
			`printf '*filter\n:INPUT ACCEPT\n:FORWARD ACCEPT\nCOMMIT\n' | iptables-restore -w`,
		}
		if strings.Contains(h.Sh("iptables -V"), "nf_tables") {
			flushes = append(flushes, "nft flush ruleset")
		}
		for _, chain := range regexp.MustCompile(`(?m)^-N (warden-.*)`).FindAllStringSubmatch(h.Sh("iptables -w -S"), -1) {
			flushes = append(flushes, "iptables -w -F "+chain[1])
		}
		for _, flush := range flushes {
			h.Sh("iptables-restore -w < $1/rules; "+flush, h.Dir)
			if open := reached(); len(open) > 0 {
				t.Errorf("after %s, these are open: %q", flush, open)
			}
		}
		h.Sh("iptables-restore -w < $1/rules; iptables -w -F", h.Dir)
		if inFresh.reachedFrom(t, h.Outside) {
			t.Error("without the filter table, another host can open a connection to a container")
		}

		h.ReloadFirewall()
		h.Start()
		netExpect(t, fresh, "tcp", netAt(harness.OtherRemoteIP, 80), "remote sees "+h.IP)

		// Disabling the feature is the way back to an earlier release. It also shows
		// that nothing else stopped the packets.
		h.Restart(netFailOpen)
		netExpect(t, fresh, "tcp", netAt(harness.OtherRemoteIP, 80), "remote sees "+h.IP)
		if left := h.Sh(`iptables -w -t mangle -S; tc filter show dev "$1" ingress`, fresh.hostDevice()); strings.Contains(left, "warden") {
			t.Errorf("the feature has left\n%s", left)
		}
		h.Kill()
		h.Sh("iptables -w -F")
		if open := reached(); len(open) != 6 {
			t.Errorf("without the feature, only these are open: %q", open)
		}
		h.ReloadFirewall()
		h.Start()
	}, netFailOpen)
}
