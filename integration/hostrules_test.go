//go:build !guest

package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	hostsFirst, hostsSecond, hostsThird = harness.RemoteIP, harness.OtherRemoteIP, "203.0.113.3"
	hostsPrivate                        = "192.168.7.7"
)

// hostsOutside has the outside answer on ports 80 and 81, and returns what it says to the host's containers.
func hostsOutside(t *testing.T, h *harness.Host) (reached string) {
	h.Outside.Sh("ip addr add $1/32 dev lan; ip addr add $2/32 dev lan", hostsThird, hostsPrivate)
	netServe(t, h.Outside, "outside", ":80")
	netServe(t, h.Outside, "outside", ":81")
	return "outside sees " + h.IP
}

func hostsCtl(t *testing.T, h *harness.Host, args ...string) string {
	t.Helper()
	result := h.Ctl(args...)
	if result.Status != 0 {
		t.Fatalf("%q: %v", args, result)
	}
	return result.Stdout
}

func TestHostRulesFollowTheAnswers(t *testing.T) {
	t.Parallel()
	for _, backend := range []harness.Backend{harness.NFT, harness.Legacy} {
		t.Run(string(backend), func(t *testing.T) { hostsFollowAnswers(t, harness.New(t, harness.Iptables(backend), onBusybox(t))) })
	}
}

func hostsFollowAnswers(t *testing.T, h *harness.Host) {
	upstream := startDnsmasq(t, h, hostsFirst+" pkg.test\n")
	h.Start()
	reached := hostsOutside(t, h)
	rules := []*proto.NetOutRule{{Host: new("pkg.test"), Port: new(uint32(80)), Log: new(true)}}
	c := netCreate(t, h, &proto.CreateRequest{NetOut: rules, NeverReap: new(true)})
	twin := netCreate(t, h, &proto.CreateRequest{NetOut: rules, NeverReap: new(true)})

	netExpect(t, c, "tcp", hostsFirst+":80", netRejected)
	namesExpect(t, c, "pkg.test", hostsFirst)
	first := netDial(t, c, "tcp", hostsFirst+":80")
	netExpect(t, c, "tcp", hostsFirst+":81", netRejected)
	netExpect(t, twin, "tcp", hostsFirst+":80", netRejected)

	upstream.setHosts(hostsSecond + " pkg.test\n")
	namesExpect(t, c, "pkg.test", hostsSecond)
	netExpect(t, c, "tcp", hostsSecond+":80", reached)
	// The kernel closes the old address when its TTL and half a minute have passed.
	closing := func(address string) {
		t.Helper()
		for _, entry := range regexp.MustCompile(address+` timeout (\d+)`).FindAllStringSubmatch(h.Sh("ipset list"), -1) {
			if left, _ := strconv.Atoi(entry[1]); left > 7+30 {
				t.Errorf("%s stays open for %d s", address, left)
			}
		}
	}
	closing(hostsFirst)
	upstream.setHosts("")
	namesExpect(t, c, "pkg.test", namesNotFound)
	closing(hostsSecond)
	upstream.setHosts(hostsSecond + " pkg.test\n")
	namesExpect(t, c, "pkg.test", hostsSecond)
	h.Sh(`for set in $(ipset list -n | grep -- -i-); do ipset del -exist $set $1; done`, hostsFirst)

	h.Kill()
	namesExpect(t, c, "pkg.test", hostsSecond)
	netExpect(t, c, "tcp", hostsSecond+":80", reached)
	upstream.setHosts(hostsThird + " pkg.test\n")
	if reply := namesAsk(t, c, "udp", "pkg.test", dns.TypeA); len(reply.Answer) != 1 || reply.Answer[0].Header().Ttl != 0 {
		t.Errorf("an answer that opened nothing may be cached: %v", reply)
	}
	netExpect(t, c, "tcp", hostsThird+":80", netRejected)

	h.Start()
	netExpectOn(t, first, reached)
	netExpect(t, c, "tcp", hostsSecond+":80", reached)
	namesExpect(t, c, "pkg.test", hostsThird)
	netExpect(t, c, "tcp", hostsThird+":80", reached)

	h.Signal(syscall.SIGSTOP)
	h.ReloadFirewall()
	harness.WaitFor(t, "the sets to be free", func() bool { return h.Exec("ipset", "destroy").Status == 0 })
	h.Signal(syscall.SIGCONT)
	harness.WaitFor(t, "the rules to be restored", func() bool { return strings.Contains(h.Log(), "are restored") })
	harness.WaitFor(t, "the address to open", func() bool { return netProbe(c, "tcp", hostsThird+":80") == reached })
	namesExpect(t, twin, "pkg.test", hostsThird)
}

func TestHostRules(t *testing.T) {
	t.Parallel()
	host := harness.New(t)
	reached := hostsOutside(t, host)
	records := fmt.Sprintf("%s pkg.test secret.test\n%s a.cdn.test a.b.cdn.test cdn.test\n%s inside.test\n2001:db8::1 pkg.test\n%s self.test\n",
		hostsFirst, hostsSecond, hostsPrivate, host.IP)
	for n := range 200 {
		records += fmt.Sprintf("203.0.113.%d big.test\n", n+1)
	}
	upstream := startDnsmasq(t, host, records, "--log-queries", "--cname=alias.test,a.cdn.test")
	host.Start()
	allow := func(t *testing.T, names ...string) netContainer {
		c := netCreate(t, host.For(t), nil)
		for _, name := range names {
			hostsCtl(t, host, "net_out", c.Handle, "--host", name, "--port", "80")
		}
		return c
	}

	t.Run("other names never leave the host", func(t *testing.T) {
		c := allow(t, "PKG.test.", "*.cdn.test")
		c.Output("getent hosts pKg.TEST && busybox nslookup a.b.cdn.test.")
		netExpect(t, c, "tcp", hostsFirst+":80", reached)
		netExpect(t, c, "tcp", hostsSecond+":80", reached)
		for _, name := range []string{"secret.test", "secret.pkg.test", "secretcdn.test", `secret\.cdn.test`, "cdn.test"} {
			for _, network := range []string{"udp", "tcp"} {
				if reply := namesAsk(t, c, network, name, dns.TypeTXT); reply.Rcode != dns.RcodeNameError {
					t.Errorf("%s over %s: %v", name, network, reply)
				}
			}
		}
		if reply := namesAsk(t, c, "udp", "pkg.test", dns.TypeAAAA); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) > 0 {
			t.Errorf("AAAA: %v", reply)
		}
		if a := namesAsk(t, c, "udp", "pKg.TEST", dns.TypeA).Answer[0].Header(); a.Name != "pKg.TEST." || a.Ttl != 7 {
			t.Errorf("the answer is %v", a)
		}
		if log := upstream.logged(); !strings.Contains(log, "query[A] pkg.test") || strings.Contains(log, "secret") || strings.Contains(log, "TEST") {
			t.Errorf("the name server saw %s", log)
		}
	})

	t.Run("CNAMEs and long answers", func(t *testing.T) {
		c := allow(t, "alias.test", "big.test")
		namesExpect(t, c, "alias.test", hostsSecond)
		netExpect(t, c, "tcp", hostsSecond+":80", reached)
		namesExpect(t, c, "a.cdn.test", namesNotFound)
		if got := strings.Fields(namesLookup(c, "big.test")); len(got) != 200 {
			t.Errorf("big.test has %d addresses", len(got))
		}
		c.Output("test $(getent ahostsv4 big.test | grep -c STREAM) = 200")
		netExpect(t, c, "tcp", hostsThird+":80", reached)
	})

	t.Run("what the internet leaves shut stays shut", func(t *testing.T) {
		c := allow(t, "inside.test", "self.test", "pkg.test")
		netServe(t, host, "host", ":80")
		hostsCtl(t, host, "net_out", c.Handle, "--deny", hostsFirst)
		for name, address := range map[string]string{"inside.test": hostsPrivate, "self.test": host.IP, "pkg.test": hostsFirst} {
			namesExpect(t, c, name, address)
			netExpect(t, c, "tcp", address+":80", netRejected)
		}
		hostsCtl(t, host, "net_out", c.Handle, "--network", "192.168.0.0/16")
		netExpect(t, c, "tcp", hostsPrivate+":80", reached)
	})

	t.Run("a rule is listed and removed", func(t *testing.T) {
		c := allow(t)
		plain := c.Output("cat /etc/resolv.conf")
		for _, name := range []string{"pkg.test", "alias.test", "*.cdn.test"} {
			c.open(&proto.NetOutRequest{Host: &name, Port: new(uint32(80))})
		}
		if rules := c.Info().GetNetOut(); len(rules) != 3 || rules[2].GetHost() != "*.cdn.test" {
			t.Errorf("Info has %v", rules)
		}
		c.Output("getent hosts pkg.test alias.test a.cdn.test")
		pkg, shared := netDial(t, c, "tcp", hostsFirst+":80"), netDial(t, c, "tcp", hostsSecond+":80")
		hostsCtl(t, host, "net_out_remove", c.Handle, "--host", "Pkg.Test", "--port", "80")
		hostsCtl(t, host, "net_out_remove", c.Handle, "--host", "*.cdn.test", "--port", "80")
		netExpectOn(t, pkg, netRejected)
		netExpect(t, c, "tcp", hostsFirst+":80", netRejected)
		namesExpect(t, c, "pkg.test", namesNotFound)
		netExpectOn(t, shared, reached)
		netExpect(t, c, "tcp", hostsSecond+":80", reached)

		hostsCtl(t, host, "net_out_remove", c.Handle, "--host", "alias.test", "--port", "80")
		netExpectOn(t, shared, netRejected)
		if got := c.Output("cat /etc/resolv.conf"); got != plain {
			t.Errorf("resolv.conf is left as %q, want %q", got, plain)
		}
	})

	t.Run("the internet brings DNS", func(t *testing.T) {
		c := allow(t)
		if result := c.Run("getent hosts pkg.test"); result.Status == 0 {
			t.Errorf("without a rule: %v", result)
		}
		hostsCtl(t, host, "net_out", c.Handle, "--internet", "--deny", "10.0.0.0/8")
		c.Output("getent hosts secret.test && busybox nslookup pkg.test.")
		hostsCtl(t, host, "create", "born", "--internet")
		hostsCtl(t, host, "run", "born", "getent hosts cdn.test")
		hostsCtl(t, host, "create", "named", "--allow-host", "cdn.test:80")
		hostsCtl(t, host, "run", "named", "! getent hosts pkg.test && busybox nc -w 60 cdn.test 80 </dev/null")
	})

	t.Run("resolv.conf never leads to the host's files", func(t *testing.T) {
		file := filepath.Join(harness.TempDir(t), "resolv.conf")
		mustDo(t, os.WriteFile(file, []byte("mine\n"), 0o666))
		mounted := host.For(t).Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
			{SrcPath: &file, DstPath: new("/etc/resolv.conf"), Mode: proto.CreateRequest_BindMount_RW.Enum()},
		}})
		linked := allow(t)
		linked.RunAsRoot("ln -sf " + file + " /etc/resolv.conf")
		hostsCtl(t, host, "net_out", mounted.Handle, "--internet")
		hostsCtl(t, host, "net_out", linked.Handle, "--internet")
		linked.Output("getent hosts pkg.test")
		if got := mounted.Output("cat /etc/resolv.conf") + string(must(os.ReadFile(file))(t)); got != "mine\nmine\n" {
			t.Errorf("the file has become %q", got)
		}
	})

	t.Run("refusals", func(t *testing.T) {
		c := allow(t)
		for name, cause := range map[string]string{"https://pkg.test": "holds ':'", "a.*.test": `misplaced "*"`, "192.0.2.1": "is an address", "": "is empty"} {
			fleetRefuses(t, host.Ctl("net_out", c.Handle, "--host", name), strconv.Quote(name), cause)
		}
		var rules []*proto.NetOutRule
		for port := range uint32(65) {
			rules = append(rules, &proto.NetOutRule{Host: new("pkg.test"), Port: new(port + 1)})
		}
		if _, err := c.Client.Create(t.Context(), &proto.CreateRequest{NetOut: rules}); err == nil || !strings.Contains(err.Error(), "can have 64") {
			t.Errorf("65 ports: %v", err)
		}
	})
	host.Restart(without("host-rules"))
	fleetRefuses(t, host.Ctl("create"), "read-only", "host-rules")
	host.Restart(without())
}
