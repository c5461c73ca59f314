//go:build !guest

package integration_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/gatewaytest"
	"github.com/warden/warden/integration/harness"
)

// sdkTest is one of the files of tests in testdata/sdk, run by Node with E2B's
// own SDK as the customer alice.
type sdkTest struct {
	*exec.Cmd
	// operator has what a test may ask for by name. It waits until that is done.
	operator map[string]func()
}

func newSDKTest(t *testing.T, g *gatewaytest.Gateway, file string) sdkTest {
	return sdkTest{Cmd: g.Node(t, "integration/testdata/sdk", "alice", "--test-reporter=spec", file+".mjs")}
}

func (s sdkTest) run(t *testing.T) {
	t.Helper()
	done, err := s.StdinPipe()
	mustDo(t, err)
	output, err := s.StdoutPipe()
	mustDo(t, err)
	s.Stderr = s.Stdout
	mustDo(t, s.Start())
	var report strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(output, &report)); lines.Scan(); {
		if _, wish, asked := strings.Cut(lines.Text(), "operator: "); asked {
			s.operator[wish]()
			_, _ = fmt.Fprintln(done) // If Node has died, Wait says so.
		}
	}
	if err := s.Wait(); err != nil || !strings.Contains(report.String(), " fail 0\n") || strings.Contains(report.String(), " pass 0\n") {
		t.Errorf("%v\n%s", err, &report)
	} else {
		t.Log(report.String())
	}
}

func gatewayHost(t *testing.T, options ...harness.Option) *harness.Host {
	t.Parallel()
	return harness.New(t, append(options, harness.Restricted())...)
}

func TestGatewayServesTheSDK(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"sandboxes", "commands", "files", "ports", "snapshots"} {
		t.Run(file, func(t *testing.T) {
			h := gatewayHost(t)
			h.Start()
			newSDKTest(t, gatewaytest.OnHost(t, h, []string{"alice"}, "--memory", "128M", "--disk", "64M", "--max-upload", "100M"), file).run(t)
		})
	}
}

func TestGatewayTemplates(t *testing.T) {
	small, full := harness.Busybox(t), harness.Services(t)
	h := gatewayHost(t, harness.Set("owners.images", []string{small, full}))
	h.Start()
	g := gatewaytest.OnHost(t, h, []string{"alice"}, "--template", "busybox="+small, "--template", "debian="+full, "--template", "broken=/missing", "--internet=false")
	newSDKTest(t, g, "templates").run(t)
	if !strings.Contains(g.Log(), "owners.images") {
		t.Error("the log does not say why a template failed")
	}
}

func TestGatewayOutboundRules(t *testing.T) {
	h := gatewayHost(t)
	startDnsmasq(t, h, hostsFirst+" first.test\n"+hostsSecond+" second.test\n"+hostsPrivate+" private.test\n")
	h.Start()
	hostsOutside(t, h)
	newSDKTest(t, gatewaytest.OnHost(t, h, []string{"alice"}), "egress").run(t)
}

func TestGatewayKeepsCustomersApart(t *testing.T) {
	h := gatewayHost(t)
	h.Start()
	g := gatewaytest.OnHost(t, h, []string{"alice", "alice2", "small sandboxes=3 snapshots=1", "slow rate=1", "narrow concurrency=2"})
	test := newSDKTest(t, g, "customers")
	test.operator = map[string]func(){"drop alice2": func() { g.SetCustomers("alice") }}
	test.run(t)
}

func TestGatewayAndServerCanBeKilled(t *testing.T) {
	h := gatewayHost(t)
	h.Start()
	g := gatewaytest.OnHost(t, h, []string{"alice"})
	test := newSDKTest(t, g, "restarts")
	test.operator = map[string]func(){
		"kill the gateway": g.Kill, "start the gateway": g.Start,
		"kill and start the server": func() { h.Kill(); h.Start() },
		"await one sandbox": func() {
			harness.WaitFor(t, "a timeout", func() bool { return strings.Count(ctlOK(t, h, "list"), "\n") == 1 })
		},
	}
	test.run(t)
}

func TestGatewayOnAFleetWithTLS(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2})
	f.Ctl("fleet", "finalize")
	// The fleet's own certificate names the outside's address too.
	dir := f.TLSDir
	g := gatewaytest.Outside(t, f.Outside, []string{"alice"}, "--fleet", f.Etcd.URL, "--tls-dir", dir,
		"--tls-cert", filepath.Join(dir, "cert.pem"), "--tls-key", filepath.Join(dir, "key.pem"))
	test := newSDKTest(t, g, "fleet")
	test.Env = append(test.Env, "NODE_EXTRA_CA_CERTS="+filepath.Join(dir, "ca.pem"))
	test.operator = map[string]func(){
		"cordon a":            func() { f.Ctl("fleet", "cordon", "a") },
		"cordon b instead":    func() { f.Ctl("fleet", "cordon", "b"); f.Ctl("fleet", "uncordon", "a") },
		"uncordon b":          func() { f.Ctl("fleet", "uncordon", "b") },
		"restart the gateway": func() { g.Kill(); g.Start() },
	}
	test.run(t)
}

func TestGatewayNamesMistakesAtItsStart(t *testing.T) {
	h := gatewayHost(t)
	dir := harness.TempDir(t)
	good, bad := filepath.Join(dir, "good"), filepath.Join(dir, "bad")
	mustDo(t, os.WriteFile(good, []byte("alice "+gatewaytest.Key("alice")), 0o644))
	mustDo(t, os.WriteFile(bad, []byte("\n"+gatewaytest.Key("alice")+" alice"), 0o644))
	for args, want := range map[string]string{
		"":                                     "--keys",
		"--keys " + bad:                        "line 2",
		"--keys /dev/null":                     "names no customer",
		"--keys " + good:                       "restricted_socket",
		"--keys " + good + " --template a":     "NAME=IMAGE",
		"--keys " + good + " --template A=b":   "lowercase",
		"--keys " + good + " --memory 0":       "above 0",
		"--keys " + good + " --tls-cert a.pem": "tls-key",
	} {
		result := h.Exec(harness.Binary("warden-gateway"), append(strings.Fields(args), "--socket", h.RestrictedSocket())...)
		if result.Status != 1 || !strings.Contains(result.Stderr, want) || strings.Contains(result.Stderr, gatewaytest.Key("alice")) {
			t.Errorf("%s: %v; want a mention of %s", args, result, want)
		}
	}
}
