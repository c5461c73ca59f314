//go:build !guest

package integration_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/warden/warden/client"
	"github.com/warden/warden/fleet"
	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// fleetRefuses requires a command to fail with all the texts.
func fleetRefuses(t *testing.T, result harness.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if result.Status == 0 || !strings.Contains(result.Stderr, text) {
			t.Fatalf("want a failure with %q, got %v", text, result)
		}
	}
}

func fleetWantLoad(t *testing.T, f *fleettest.Fleet, want string) {
	t.Helper()
	if got := f.Status().Load(); got != want {
		t.Fatalf("containers by host: %s, want %s", got, want)
	}
}

func fleetAwaitLoad(t *testing.T, f *fleettest.Fleet, want string) {
	t.Helper()
	f.Await(want, func(s fleettest.Status) bool { return s.Load() == want })
}

func TestFleetPlacesAndRoutes(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3, SecureEtcd: true})

	f.Ctl("create", "big", "--memory", "1G")
	for _, handle := range []string{"w", "x", "y", "odd/../ \xff"} {
		f.Ctl("create", "--handle", handle)
	}
	fleetWantLoad(t, f, "a:1 b:2 c:2")
	fleetRefuses(t, f.Try("create", "big"), "container with handle: big already exists.", `host "a"`)
	fleetRefuses(t, f.Try("info", "nothing"), "unknown handle")
	fleetRefuses(t, f.Try("create", "bad", "--rootfs", "/missing"), "rootfs /missing not found")
	fleetWantLoad(t, f, "a:1 b:2 c:2")

	f.Ctl("run", "x", "--script", "echo routed > note")
	if got := f.Hosts[2].Ctl("run", "x", "--script", "cat note"); got.Stdout != "routed\n" {
		t.Errorf("on x's own host: %v", got)
	}
	if got := f.Ctl("exec", "odd/../ \xff", "--", "echo", "streamed"); got != "streamed\n" {
		t.Errorf("exec printed %q", got)
	}
	if got := f.Ctl("ps", "-q"); got != "big\nodd/../ \\xff\nw\nx\ny\n" {
		t.Errorf("ps printed %q", got)
	}

	f.Ctl("fleet", "cordon", "b")
	f.Ctl("fleet", "cordon", "c")
	f.Hosts[2].Restart()
	f.Ctl("create", "z")
	fleetWantLoad(t, f, "a:2 b:2 c:2")
	f.Ctl("fleet", "cordon", "a")
	fleetRefuses(t, f.Try("create"), "cordoned")
	f.Ctl("fleet", "uncordon", "b")
	f.Ctl("destroy", "big")
	f.Ctl("create", "big")
	fleetWantLoad(t, f, "a:1 b:3 c:2")

	// What happens on a host's own socket shows in the fleet.
	local := f.Hosts[0].Create(&proto.CreateRequest{Handle: new("local")})
	fleetAwaitLoad(t, f, "a:2 b:3 c:2")
	fleetRefuses(t, f.Try("create", "local"), "already exists")
	local.Destroy()
	f.Ctl("create", "local")
	fleetWantLoad(t, f, "a:1 b:4 c:2")
	f.Hosts[0].Create(&proto.CreateRequest{Handle: new("local")})
	harness.WaitFor(t, "a warning", func() bool { return strings.Contains(f.Hosts[0].Log(), "another host has this handle") })
	fleetWantLoad(t, f, "a:1 b:4 c:2")
}

func TestFleetAdmitsOnlyItsCertificates(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 1})
	foreign := filepath.Join(harness.TempDir(t), "tls")
	f.Outside.Ctl("fleet", "certs", foreign, f.Hosts[0].IP)
	foreignPair, err := tls.LoadX509KeyPair(foreign+"/cert.pem", foreign+"/key.pem")
	mustDo(t, err)
	ownPair, err := tls.LoadX509KeyPair(f.TLSDir+"/cert.pem", f.TLSDir+"/key.pem")
	mustDo(t, err)

	with := func(certificates ...tls.Certificate) func(net.Conn) net.Conn {
		return func(conn net.Conn) net.Conn {
			return tls.Client(conn, &tls.Config{InsecureSkipVerify: true, Certificates: certificates})
		}
	}
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"no TLS": func(conn net.Conn) net.Conn { return conn }, "no certificate": with(), "another CA": with(foreignPair), "own": with(ownPair),
	} {
		tcp, err := f.Outside.Dial("tcp", f.Hosts[0].IP+":"+fleettest.Port)
		mustDo(t, err)
		conn := wrap(tcp)
		if err = proto.Write(conn, &proto.CreateRequest{Handle: &name}); err == nil {
			_, err = proto.NewReader(conn, 1<<20).Read()
		}
		if _ = conn.Close(); (err == nil) != (name == "own") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if got := f.Ctl("ps", "-q"); got != "own\n" {
		t.Errorf("the host has %q", got)
	}
	fleetRefuses(t, f.Try("--tls-dir", foreign, "list"), "certificate")
	fleetRefuses(t, f.Try("--tls-dir", harness.TempDir(t), "list"), "ca.pem", "fleet certs")
}

// fleetConnect gives the test's own process a link to the fleet's network. There
// is room for one at a time.
func fleetConnect(t *testing.T, f *fleettest.Fleet) {
	f.Outside.Sh(`ip link add tests master lan up type veth peer name fleet netns "$1"`, fmt.Sprint(os.Getpid()))
	link, err := netlink.LinkByName("fleet")
	mustDo(t, err)
	t.Cleanup(func() { _ = netlink.LinkDel(link) })
	address, _ := netlink.ParseAddr("198.51.100.253/24")
	mustDo(t, errors.Join(netlink.AddrAdd(link, address), netlink.LinkSetUp(link)))
}

func TestFleetClient(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3})
	fleetConnect(t, f)
	ctx := t.Context()
	clients := make([]*fleet.Client, 6)
	for i := range clients {
		c, err := fleet.New([]string{"http://" + harness.OutsideIP + ":1", f.Etcd.URL}, f.TLSDir) // one node is down
		mustDo(t, err)
		t.Cleanup(func() { _ = c.Close() })
		clients[i] = c
	}
	c := clients[0]
	createTogether := func(request *proto.CreateRequest) []error {
		errs := make([]error, len(clients))
		var all sync.WaitGroup
		for i, c := range clients {
			all.Go(func() { _, errs[i] = c.Create(ctx, request) })
		}
		all.Wait()
		return errs
	}

	mustDo(t, errors.Join(createTogether(&proto.CreateRequest{})...))
	if s := f.Status(); slices.ContainsFunc(s.Hosts, func(h fleettest.HostStatus) bool { return h.Containers == 0 }) {
		t.Errorf("clients that chose together left a host out: %s", s.Load())
	}
	labels := []*proto.Label{{Key: new("contested")}}
	errs := createTogether(&proto.CreateRequest{Handle: new("one"), Labels: labels})
	if rest := slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, client.ErrHandleTaken) }); len(rest) != 1 || rest[0] != nil {
		t.Fatalf("apart from refusals, the race for one handle gave %v", rest)
	}
	host, err := c.Host(ctx, "one")
	mustDo(t, err)
	if got, err := c.List(ctx, labels...); err != nil || !slices.Equal(got, []fleet.Container{{Handle: "one", Host: host.Name}}) {
		t.Errorf("List gave %v, %v", got, err)
	}

	reply, err := c.Do(ctx, &proto.BulkInfoRequest{Handles: []string{"nothing", "one"}})
	mustDo(t, err)
	if got := reply.(*proto.BulkInfoResponse).GetContainers(); len(got) != 2 || got[0].GetError() != "unknown handle" || got[1].GetInfo().GetState() != "active" {
		t.Errorf("BulkInfo gave %v", got)
	}
	reply, err = c.Do(ctx, &proto.CapacityRequest{})
	mustDo(t, err)
	if got := reply.(*proto.CapacityResponse).GetContainers(); got != 7 {
		t.Errorf("Capacity counts %d containers, want 7", got)
	}

	// The emptiest host dies, and its lease has yet to run out.
	mustDo(t, f.Hosts[0].DestroyAll())
	f.Await("a to be empty", func(s fleettest.Status) bool { return s.Host("a").Containers == 0 })
	f.Hosts[0].Kill()
	_, err = c.Create(ctx, &proto.CreateRequest{Handle: new("elsewhere")})
	mustDo(t, err)
	if host, err = c.Host(ctx, "elsewhere"); err != nil || host.Name == "a" {
		t.Fatalf("placed on %q: %v", host.Name, err)
	}
	f.Hosts[0].Start()

	f.Etcd.Kill()
	if _, err := c.List(ctx); !errors.Is(err, fleet.ErrUnavailable) {
		t.Errorf("List without etcd: %v", err)
	}
	_, err = host.Client.Info(ctx, "elsewhere")
	mustDo(t, err)
	f.Etcd.Restart()
	harness.Eventually(t, func() error { _, err := c.Host(ctx, "elsewhere"); return err })
}

// fleetStates returns each container's host and state in ps.
func fleetStates(t *testing.T, f *fleettest.Fleet) map[string]string {
	t.Helper()
	var containers []struct{ Handle, Host, State string }
	mustDo(t, json.Unmarshal([]byte(f.Ctl("ps", "--json")), &containers))
	states := map[string]string{}
	for _, c := range containers {
		states[c.Handle] = c.Host + " " + c.State
	}
	return states
}
