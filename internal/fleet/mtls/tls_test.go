//go:build !guest

package mtls

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func issue(t *testing.T, dir, caDir string, addresses ...string) *Identity {
	t.Helper()
	if _, err := Issue(dir, caDir, addresses); err != nil {
		t.Fatal(err)
	}
	id, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestIssueKeepsTheCAKeyApart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tls")
	id := issue(t, dir+"/", "", "192.0.2.1", "192.0.2.2:7777", "[2001:db8::1]:7777", "2001:db8::2", "a.example")
	for _, host := range []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "a.example"} {
		if err := errors.Join(id.Verify(), id.pair.Leaf.VerifyHostname(host)); err != nil {
			t.Error(err)
		}
	}
	if files, _ := filepath.Glob(dir + "/*"); !slices.Equal(files, []string{dir + "/ca.pem", dir + "/cert.pem", dir + "/key.pem"}) {
		t.Errorf("the directory holds %q", files)
	}
	for _, key := range []string{dir + "/key.pem", dir + ".ca/ca-key.pem"} {
		if info, err := os.Stat(key); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", key, info, err)
		}
	}

	ca, _ := os.ReadFile(dir + "/ca.pem")
	issue(t, dir, "", "192.0.2.3")
	if again, _ := os.ReadFile(dir + "/ca.pem"); !bytes.Equal(ca, again) {
		t.Error("a second certificate replaced the CA")
	}
	if _, err := Issue(dir, t.TempDir(), []string{"192.0.2.1"}); err == nil {
		t.Error("a new CA overwrote the certificates of another")
	}
}

func TestIssueRefusesBadInput(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tls")
	for _, address := range []string{"", "0.0.0.0", "192.0.2.256", "a b", "http://a", "192.0.2.0/24", "a..b"} {
		if _, err := Issue(dir, "", []string{address}); err == nil || !strings.Contains(err.Error(), "invalid address") {
			t.Errorf("address %q: %v", address, err)
		}
	}
	if _, err := Issue(dir, dir+"/ca", []string{"a"}); err == nil {
		t.Error("the CA's key went inside the directory")
	}
	if left, _ := os.ReadDir(filepath.Dir(dir)); len(left) > 0 {
		t.Errorf("refusals left %v", left)
	}
}

func TestUnusableCertificatesHaveAKind(t *testing.T) {
	base := t.TempDir()
	issue(t, base+"/foreign", "", "127.0.0.1")
	replace := func(path string) error { return os.Link(filepath.Join(base, "foreign", filepath.Base(path)), path) }
	garble := func(path string) error { return os.WriteFile(path, []byte("text"), 0o600) }
	leaveOut := func(string) error { return nil }
	for name, c := range map[string]struct {
		file  string
		write func(path string) error
		want  fault.Kind
	}{
		"no CA":        {"tls/ca.pem", leaveOut, fault.NotFound},
		"no key":       {"tls/key.pem", leaveOut, fault.NotFound},
		"another CA":   {"tls/ca.pem", replace, fault.Invalid},
		"another key":  {"tls/key.pem", replace, fault.Invalid},
		"a bad CA":     {"tls/ca.pem", garble, fault.Invalid},
		"a bad cert":   {"tls/cert.pem", garble, fault.Invalid},
		"a bad CA key": {"tls.ca/ca-key.pem", garble, fault.Invalid},
	} {
		dir := filepath.Join(base, name, "tls")
		issue(t, dir, "", "127.0.0.1")
		path := filepath.Join(base, name, c.file)
		if err := errors.Join(os.Remove(path), c.write(path)); err != nil {
			t.Fatal(err)
		}
		id, err := Load(dir)
		if err == nil {
			err = id.Verify()
		}
		if err == nil {
			_, err = Issue(dir, "", nil)
		}
		if got := fault.ClassOf(err); got != c.want.Of(fault.File) {
			t.Errorf("%s: %v is %v, want %s", name, err, got, c.want)
		}
	}
}

func TestListenerYieldsOnlyTheFleet(t *testing.T) {
	base, log := t.TempDir(), slog.New(slog.DiscardHandler)
	host := issue(t, base+"/host", "", "127.0.0.1")
	for _, address := range []string{":0", "0.0.0.0:0", "127.0.0.2:0"} {
		if _, err := host.Listen(address, log); !errors.Is(err, fault.Invalid) {
			t.Errorf("listening on %s gave %v", address, err)
		}
	}
	l, err := host.Listen("127.0.0.1:0", log)
	if err != nil {
		t.Fatal(err)
	}
	silent, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()

	greet := func(certificates []tls.Certificate, text string) *tls.Conn {
		conn, err := tls.Dial("tcp", l.Addr().String(), &tls.Config{RootCAs: host.ca, Certificates: certificates})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, text)
		return conn
	}
	for _, certificates := range [][]tls.Certificate{nil, {issue(t, base+"/foreign", "", "127.0.0.1").pair}} {
		if _, err := greet(certificates, "n").Read(make([]byte, 1)); err == nil {
			t.Error("a stranger was answered")
		}
	}
	greet([]tls.Certificate{issue(t, base+"/operator", base+"/host.ca").pair}, "y")
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	first := make([]byte, 1)
	if _, err := conn.Read(first); err != nil || first[0] != 'y' {
		t.Errorf("the first connection accepted said %q, %v", first, err)
	}

	_ = l.Close()
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
}

func TestOnlyTheFleetsCertificatesSign(t *testing.T) {
	dir := t.TempDir()
	signer, checker := issue(t, dir+"/a", dir+"/ca", "192.0.2.1"), issue(t, dir+"/b", dir+"/ca", "192.0.2.2")
	signature, err := signer.Sign([]byte("web"))
	if err = errors.Join(err, checker.Check([]byte("web"), signature)); err != nil {
		t.Fatal(err)
	}
	foreign, _ := issue(t, dir+"/c", "", "192.0.2.1").Sign([]byte("web"))
	for name, err := range map[string]error{
		"another message":        checker.Check([]byte("wet"), signature),
		"another CA":             checker.Check([]byte("web"), foreign),
		"a borrowed certificate": checker.Check([]byte("web"), Signature{signature.Chain, foreign.Value}),
		"none":                   checker.Check([]byte("web"), Signature{}),
	} {
		if err == nil {
			t.Errorf("accepted %s", name)
		}
	}
}
