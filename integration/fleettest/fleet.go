// Package fleettest runs a fleet of throwaway hosts around a real etcd, for this
// repository's tests and its demonstration. Its API is not stable.
package fleettest

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/testing/etcdtest"
)

// Port is where every host listens.
const Port = "7777"

// A Fleet is hosts named a, b, c and so on. etcd and wardenctl run outside them.
type Fleet struct {
	Hosts   []*harness.Host
	Outside *harness.Namespace
	Etcd    *etcdtest.Etcd
	TLSDir  string

	t harness.TB
}

// Options describe a fleet.
type Options struct {
	Hosts int
	// SecureEtcd makes etcd ask for the fleet's certificates.
	SecureEtcd bool
	// Server applies to every host.
	Server []harness.Option
}

// Name returns the name of the i-th host.
func Name(i int) string { return string(rune('a' + i)) }

// New returns a fleet whose etcd runs and whose servers have not been started.
func New(t harness.TB, o Options) *Fleet {
	t.Helper()
	first := harness.New(t, o.Server...)
	f := &Fleet{Hosts: []*harness.Host{first}, Outside: first.Outside, TLSDir: filepath.Join(harness.TempDir(t), "tls"), t: t}
	addresses := []string{harness.OutsideIP, first.IP}
	for len(f.Hosts) < o.Hosts {
		peer := first.Peer(o.Server...)
		f.Hosts, addresses = append(f.Hosts, peer), append(addresses, peer.IP)
	}
	if result := f.Outside.Ctl(append([]string{"fleet", "certs", f.TLSDir}, addresses...)...); result.Status != 0 {
		t.Fatalf("fleet certs: %v", result)
	}
	etcd := etcdtest.Options{Command: f.Outside.Command, IP: harness.OutsideIP}
	if o.SecureEtcd {
		etcd.TLSDir = f.TLSDir
	}
	f.Etcd = etcdtest.Start(t, etcd)
	for i, h := range f.Hosts {
		h.Configure(harness.Set("fleet.etcd", []string{f.Etcd.URL}), harness.Set("fleet.name", Name(i)),
			harness.Set("fleet.listen", h.IP+":"+Port), harness.Set("fleet.tls_dir", f.TLSDir),
			harness.Set("server.container_grace_time", nil))
	}
	return f
}

// Start returns a fleet whose hosts are all up, with the first as its leader.
func Start(t harness.TB, o Options) *Fleet {
	t.Helper()
	f := New(t, o)
	for i, h := range f.Hosts {
		h.Start()
		f.Await("host "+Name(i)+" to join", func(s Status) bool { return s.Host(Name(i)).State == "up" && s.Leader == "a" })
	}
	return f
}

// Try runs wardenctl on the fleet, whatever its status.
func (f *Fleet) Try(args ...string) harness.Result {
	f.t.Helper()
	return f.Outside.Ctl(append([]string{"--fleet", f.Etcd.URL, "--tls-dir", f.TLSDir}, args...)...)
}

// Ctl is Try for a command that must succeed. It returns the output.
func (f *Fleet) Ctl(args ...string) string {
	f.t.Helper()
	result := f.Try(args...)
	if result.Status != 0 {
		f.t.Fatalf("wardenctl %q: %v", args, result)
	}
	return result.Stdout
}

// Status is the output of fleet status --json.
type Status struct {
	Hosts    []HostStatus
	Leader   string
	Features struct {
		Finalized, Ready []string
		HeldBack         map[string][]string `json:"held_back"`
	}
}

// HostStatus is one host of a Status.
type HostStatus struct {
	Name, State string
	Cordoned    bool
	Awaited     bool
	Containers  int
	Features    []string
}

// Host returns the named host, or the zero value if it is no member.
func (s Status) Host(name string) HostStatus {
	if i := slices.IndexFunc(s.Hosts, func(h HostStatus) bool { return h.Name == name }); i >= 0 {
		return s.Hosts[i]
	}
	return HostStatus{}
}

// Load returns each host's containers, as in "a:2 b:0".
func (s Status) Load() (load string) {
	for i, h := range s.Hosts {
		if i > 0 {
			load += " "
		}
		load += h.Name + ":" + strconv.Itoa(h.Containers)
	}
	return load
}

// Status returns the fleet's status now.
func (f *Fleet) Status() (s Status) {
	f.t.Helper()
	if err := json.Unmarshal([]byte(f.Ctl("fleet", "status", "--json")), &s); err != nil {
		f.t.Fatalf("fleet status: %v", err)
	}
	return s
}

// Await waits until the status meets a condition, which what describes.
func (f *Fleet) Await(what string, condition func(Status) bool) {
	f.t.Helper()
	harness.Eventually(f.t, func() error {
		var s Status
		result := f.Try("fleet", "status", "--json")
		if json.Unmarshal([]byte(result.Stdout), &s) != nil || !condition(s) {
			return fmt.Errorf("still waiting for %s: %v", what, result)
		}
		return nil
	})
}

// Replace restarts the i-th host as a release without the given features, and
// waits until it is back.
func (f *Fleet) Replace(i int, without ...string) {
	f.t.Helper()
	f.Hosts[i].Restart(Without(without...))
	f.Await("host "+Name(i)+" to return", func(s Status) bool { return s.Host(Name(i)).State == "up" })
}

// Without makes a server stand in for a release that lacks features.
func Without(features ...string) harness.Option {
	return harness.Set("server.disabled_features", features)
}
