//go:build !guest

package integration_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
)

// A dnsmasq is the host's only name server. It listens on loopback, knows the
// domain "test" from a hosts file, and asks no other server.
type dnsmasq struct {
	t          testing.TB
	cmd        *exec.Cmd
	hosts, log string
}

func startDnsmasq(t testing.TB, h *harness.Host, hosts string, options ...string) *dnsmasq {
	t.Helper()
	dir := harness.TempDir(t)
	d := &dnsmasq{t: t, hosts: filepath.Join(dir, "hosts"), log: filepath.Join(dir, "log")}
	conf := filepath.Join(dir, "resolv.conf")
	d.write(conf, "nameserver 127.0.0.1\nsearch corp.test\n")
	d.write(d.hosts, hosts)
	d.check(h.Do(func() error { return unix.Mount(conf, "/etc/resolv.conf", "", unix.MS_BIND, "") }))
	d.cmd = h.Command("dnsmasq", append(options, "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--user=root",
		"--no-resolv", "--no-hosts", "--listen-address=127.0.0.1", "--bind-interfaces", "--local=/test/", "--local-ttl=7",
		"--addn-hosts="+d.hosts, "--log-facility="+d.log)...)
	d.check(d.cmd.Start())
	t.Cleanup(func() { _, _ = d.cmd.Process.Kill(), d.cmd.Wait() })
	d.awaitReads(1)
	return d
}

func (d *dnsmasq) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *dnsmasq) write(path, text string) { d.check(os.WriteFile(path, []byte(text), 0o644)) }

func (d *dnsmasq) logged() string {
	text, _ := os.ReadFile(d.log) // It is missing at first.
	return string(text)
}

func (d *dnsmasq) reads() int { return strings.Count(d.logged(), "read "+d.hosts) }

func (d *dnsmasq) awaitReads(n int) {
	harness.WaitFor(d.t, "dnsmasq to read its hosts", func() bool { return d.reads() >= n })
}

func (d *dnsmasq) setHosts(hosts string) {
	before := d.reads()
	d.write(d.hosts, hosts)
	d.check(d.cmd.Process.Signal(syscall.SIGHUP))
	d.awaitReads(before + 1)
}

// namesAsk sends one query from a container to its resolver.
func namesAsk(t *testing.T, c netContainer, network, name string, kind uint16) *dns.Msg {
	t.Helper()
	conn := &dns.Conn{Conn: netDial(t, c, network, c.gateway+":53")}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: harness.Patience()}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", kind), conn)
	mustDo(t, err)
	return reply
}

// namesLookup returns the sorted addresses that Go's resolver finds from inside a container.
func namesLookup(c netContainer, name string) string {
	resolver := net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		return netTryDial(c, network, c.gateway+":53")
	}}
	addresses, err := resolver.LookupNetIP(context.Background(), "ip", name+".")
	if failure, ok := err.(*net.DNSError); ok && failure.IsNotFound { //nolint:errorlint // The resolver does not wrap it.
		return namesNotFound
	} else if err != nil {
		return err.Error()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return strings.Trim(fmt.Sprint(addresses), "[]")
}

const namesNotFound = "not found"

func namesExpect(t *testing.T, c netContainer, name, want string) {
	t.Helper()
	if got := namesLookup(c, name); got != want {
		t.Errorf("%s looks up %s: %s, want %s", c.Handle, name, got, want)
	}
}

// namesResolvers returns the pids of the host's resolvers.
func namesResolvers(h *harness.Host) []int {
	return slices.DeleteFunc(h.Procs(), func(pid int) bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return string(command) != "warden-resolver\n"
	})
}
