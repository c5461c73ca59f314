package firewall

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/testing/testhost"
	"github.com/warden/warden/netin"
)

func TestMain(m *testing.M) { testhost.Main(m) }

var backends = []string{"nft", "legacy"}

func testOptions() Options {
	return Options{
		FailClosed: true,
		PoolStart:  netip.MustParseAddr("10.254.0.0"),
		PoolSize:   1024,
		Allow:      []netip.Prefix{netip.MustParsePrefix("203.0.113.7/24")},
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host puts one back end first in PATH, and plants a foreign rule.
type host struct {
	t          testing.TB
	multi, dir string
}

const foreignRule = "-A FORWARD -s 192.0.2.77/32 -j DROP"

func newHost(t testing.TB, backend string) host {
	multi, err := exec.LookPath("xtables-" + backend + "-multi")
	must(t, err)
	h := host{t, multi, t.TempDir()}
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore"} {
		must(t, os.Symlink(multi, filepath.Join(h.dir, name)))
	}
	t.Setenv("PATH", h.dir+":"+os.Getenv("PATH"))
	h.reload()
	return h
}

func onEachBackend(t *testing.T, test func(*testing.T, host)) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, newHost(t, backend)) })
	}
}

func (h host) run(input string, args ...string) string {
	h.t.Helper()
	cmd := exec.Command(h.multi, args...)
	cmd.Stdin = strings.NewReader(input)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		h.t.Fatalf("%v: %v: %s", args, err, &stderr)
	}
	return string(output)
}

func (h host) rules() string { return h.run("", "iptables-save") }

// reload replaces every rule and chain with the foreign rule.
func (h host) reload() {
	h.run("*filter\n"+foreignRule+"\nCOMMIT\n*nat\nCOMMIT\n", "iptables-restore", "--wait")
}

// shim runs a script in place of a program. In it, real runs the program.
func (h host) shim(name, script string) {
	path := filepath.Join(h.dir, name)
	text := fmt.Sprintf("#!/bin/sh\nreal() { %s %s \"$@\"; }\n%s\n", h.multi, name, script)
	must(h.t, os.WriteFile(path+".new", []byte(text), 0o755))
	must(h.t, os.Rename(path+".new", path))
}

func (h host) open(o Options) *Firewall {
	f, err := New(o)
	must(h.t, err)
	h.t.Cleanup(func() { must(h.t, f.Close(false)) })
	return f
}

func (h host) start(known ...Policy) *Firewall {
	f := h.open(testOptions())
	must(h.t, f.Start(h.t.Context(), known))
	return f
}

// policy returns that of the pool's nth container, with so many mappings.
func policy(n, mappings int) Policy {
	p := Policy{ID: fmt.Sprintf("c%010d", n), Address: iprange.Address(iprange.Number(testOptions().PoolStart) + uint32(4*n+2))}
	for i := range mappings {
		p.Mappings = append(p.Mappings, netin.Mapping{Protocol: netin.TCP, Host: uint16(61001 + 2*n + i), Container: 8080})
	}
	return p
}
