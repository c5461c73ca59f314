//go:build !guest

package integration_test

import (
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// nativeRules are ones that iptables cannot translate, in each table that
// Warden uses. The first lets everything in.
const nativeRules = `nft 'insert rule ip filter INPUT ct state { new, established } accept comment "native"
	add chain ip nat OUTPUT { type nat hook output priority -100; }
	insert rule ip nat OUTPUT ct state new tcp dport { 7, 9 } return comment "native"'`

func TestFirewallSharesItsTablesWithNft(t *testing.T) {
	h := harness.Start(t, harness.Iptables(harness.NFT))
	h.Drain()
	h.Sh("nft delete chain ip filter OUTPUT; nft 'add chain ip filter OUTPUT { type filter hook output priority 10; }'; " + nativeRules)
	before := h.Sh("nft -s list ruleset | grep native")
	if doctor := h.Ctl("doctor", "--json"); strings.Contains(doctor.Stdout, "nft ") || !strings.Contains(doctor.Stdout, "nf_tables") {
		t.Errorf("doctor says %v", doctor)
	}
	h.Start()
	c := netCreate(t, h, nil)
	port := c.mapPort(netTCP, 0, 80)
	c.open(&proto.NetOutRequest{Network: new(harness.RemoteIP + "/255.255.255.255,192.0.2/24")})
	netServe(t, c, "app", ":80")
	netServe(t, h, "host", ":80")
	netServe(t, h.Outside, "remote", ":80")
	check := func() {
		t.Helper()
		netExpect(t, c, "tcp", netAt(c.gateway, 80), netRejected)
		netExpect(t, h, "tcp", netAt("127.0.0.1", port), "app sees "+c.gateway)
		netExpect(t, c, "tcp", netAt(harness.RemoteIP, 80), "remote sees "+h.IP)
		netExpect(t, c, "tcp", netAt(harness.OtherRemoteIP, 80), netRejected)
		if jumps := h.Sh("nft list ruleset | grep -c 'jump warden-input'"); strings.TrimSpace(jumps) != "1" {
			t.Errorf("%s jumps to warden-input, want 1", jumps)
		}
	}
	check()
	h.Restart()
	check()
	if strings.Contains(h.Log(), "are restored") {
		t.Error("rules that nobody changed were restored")
	}

	for _, tamper := range []string{
		`nft insert rule ip filter INPUT ct state new accept`,
		`nft insert rule ip filter warden-input ct state new accept`,
		`nft flush chain ip filter warden-egress`,
	} {
		repairs := strings.Count(h.Log(), "are restored")
		h.Sh(tamper)
		harness.WaitFor(t, "a repair after "+tamper, func() bool { return strings.Count(h.Log(), "are restored") > repairs })
		check()
	}

	c.Destroy()
	h.Drain()
	if after := h.Sh("nft -s list ruleset | grep -e native -e warden"); after != before {
		t.Errorf("the server left\n%s\nwant\n%s", after, before)
	}

	// Doctor and the server agree about tables that cannot be used.
	for want, script := range map[string]string{
		"nft table ip filter is dormant":   "add table ip filter { flags dormant; }",
		"nft chain ip filter INPUT is not": "add table ip filter; add chain ip filter INPUT",
	} {
		h.Sh("nft flush ruleset; nft '" + script + "'")
		mustFail(t, h.TryStart(), want)
		if doctor := h.Ctl("doctor"); doctor.Status == 0 || !strings.Contains(doctor.Stdout, want) {
			t.Errorf("doctor says %v, want %q", doctor, want)
		}
	}
	h.ReloadFirewall()
}
