// Package gatewaytest runs warden-gateway and E2B's SDK in the harness's
// namespaces, for tests and demonstrations. Its API is not stable.
package gatewaytest

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/warden/warden/integration/harness"
)

// Nobody is the uid of a gateway on a restricted socket.
const Nobody = 65534

// A Gateway is one warden-gateway, which ends with the test.
type Gateway struct {
	// URL is where the outside reaches it.
	URL string
	// Dir holds its keys and its log.
	Dir string

	t       harness.TB
	outside *harness.Namespace
	command func() *exec.Cmd
	running *exec.Cmd
}

// Key returns a customer's key.
func Key(customer string) string { return fmt.Sprintf("e2b_%x", sha1.Sum([]byte(customer))) }

// OnHost starts a gateway without privileges on the restricted socket of h. Each
// customer is a name, and perhaps quotas.
func OnHost(t harness.TB, h *harness.Host, customers []string, flags ...string) *Gateway {
	t.Helper()
	return start(t, h.Outside, h.IP, customers, append([]string{"--socket", h.RestrictedSocket()}, flags...), func(args []string) *exec.Cmd {
		return h.CommandAs(Nobody, harness.Binary("warden-gateway"), args...)
	})
}

// Outside starts a gateway in the outside, as for a fleet.
func Outside(t harness.TB, outside *harness.Namespace, customers []string, flags ...string) *Gateway {
	t.Helper()
	return start(t, outside, harness.OutsideIP, customers, flags, func(args []string) *exec.Cmd {
		return outside.Command(harness.Binary("warden-gateway"), args...)
	})
}

func start(t harness.TB, outside *harness.Namespace, ip string, customers, flags []string, command func([]string) *exec.Cmd) *Gateway {
	t.Helper()
	g := &Gateway{URL: "http://" + ip + ":3000", Dir: harness.TempDir(t), t: t, outside: outside}
	if slices.Contains(flags, "--tls-cert") {
		g.URL = "https://" + ip + ":3000"
	}
	g.command = func() *exec.Cmd {
		return command(append([]string{"--listen", ip + ":3000", "--keys", filepath.Join(g.Dir, "keys"), "--domain", "sandboxes.test:3000"}, flags...))
	}
	g.writeKeys(customers)
	t.Cleanup(func() {
		if g.Kill(); t.Failed() {
			t.Logf("log of warden-gateway:\n%s", g.Log())
		}
	})
	g.Start()
	return g
}

// writeKeys writes the file as an editor on Windows would.
func (g *Gateway) writeKeys(customers []string) {
	g.t.Helper()
	text := "\ufeff# Customers\r\n\r\n"
	for _, customer := range customers {
		name, quotas, _ := strings.Cut(customer, " ")
		text += fmt.Sprintf("%s %s %s\r\n", name, Key(name), quotas)
	}
	g.must(os.WriteFile(filepath.Join(g.Dir, "keys"), []byte(text), 0o644))
}

// SetCustomers replaces the keys file and has the gateway read it.
func (g *Gateway) SetCustomers(customers ...string) {
	g.t.Helper()
	g.writeKeys(customers)
	g.await("read the keys again", func() error { return g.running.Process.Signal(syscall.SIGHUP) })
}

// Start returns once the gateway listens.
func (g *Gateway) Start() {
	g.t.Helper()
	log, err := os.OpenFile(filepath.Join(g.Dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	g.must(err)
	defer log.Close()
	cmd := g.command()
	cmd.Stderr = log
	g.await("msg=listening", cmd.Start)
	g.running = cmd
}

// await does something, and waits until the log has one more of a text.
func (g *Gateway) await(text string, do func() error) {
	g.t.Helper()
	before := strings.Count(g.Log(), text)
	g.must(do())
	harness.WaitFor(g.t, text, func() bool {
		if _, complaint, failed := strings.Cut(g.Log(), "warden-gateway: "); failed {
			g.must(errors.New(complaint))
		}
		return strings.Count(g.Log(), text) > before
	})
}

// Kill ends the gateway as a crash would.
func (g *Gateway) Kill() {
	if g.running != nil {
		_ = g.running.Process.Kill() // It may have ended with the test's context.
		_ = g.running.Wait()
		g.running = nil
	}
}

// Log returns what all runs of the gateway have logged.
func (g *Gateway) Log() string {
	text, _ := os.ReadFile(filepath.Join(g.Dir, "log")) // There is none before the first start.
	return string(text)
}

// Node returns a command that runs node beside a copy of the checkout's directory
// dir and the SDK, as a customer of the gateway.
//
// The SDK calls its vendor unless it is given other addresses. So this is the
// only way to run it: with those set, in a network that leads nowhere else.
func (g *Gateway) Node(t harness.TB, dir, customer string, args ...string) *exec.Cmd {
	t.Helper()
	modules := filepath.Join(harness.Checkout(), ".cache", "sdk", "node_modules")
	work := harness.TempDir(t)
	if _, err := os.Stat(modules); err != nil {
		t.Fatalf("%v; run make fixtures", err)
	}
	node, err := exec.LookPath("node")
	sources, _ := filepath.Glob(filepath.Join(harness.Checkout(), dir, "*.*")) // The pattern is valid.
	for _, source := range sources {
		text, readErr := os.ReadFile(source)
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(work, filepath.Base(source)), text, 0o644))
	}
	if err := errors.Join(err, os.Symlink(modules, filepath.Join(work, "node_modules"))); err != nil {
		t.Fatalf("%v", err)
	}
	cmd := g.outside.Command(node, args...)
	cmd.Dir = work
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + work, "E2B_API_URL=" + g.URL, "E2B_SANDBOX_URL=" + g.URL, "E2B_API_KEY=" + Key(customer)}
	return cmd
}

func (g *Gateway) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatalf("%v", err)
	}
}
