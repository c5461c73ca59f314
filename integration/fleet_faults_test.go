//go:build !guest

package integration_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestFleetPartition(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3})
	for _, handle := range []string{"on-a", "on-b", "on-c"} {
		f.Ctl("create", handle)
	}
	f.Ctl("run", "on-b", "--script", "echo kept > note")
	b := f.Hosts[1]
	wantUnreachable := func() {
		t.Helper()
		if got := fleetStates(t, f); !maps.Equal(got, map[string]string{"on-a": "a active", "on-b": "b unreachable", "on-c": "c active"}) {
			t.Fatalf("ps shows %v", got)
		}
		fleetRefuses(t, f.Try("info", "on-b"), `unreachable: host "b"`)
	}

	b.Unplug()
	wantUnreachable() // while its lease lasts
	f.Await("b's lease to run out", func(s fleettest.Status) bool { return s.Host("b").State == "unreachable" })
	wantUnreachable()
	if got := f.Try("list"); !strings.Contains(got.Stdout, "on-b") || !strings.Contains(got.Stderr, "unreachable") {
		t.Errorf("list gave %v", got)
	}
	fleetRefuses(t, f.Try("create", "on-b"), "already exists")
	f.Ctl(f.AppCommand("web", 2)...)
	fleetWantLoad(t, f, "a:2 b:1 c:2")

	b.Restart()
	b.Create(&proto.CreateRequest{Handle: new("meanwhile")})
	b.Plug()
	fleetAwaitLoad(t, f, "a:2 b:2 c:2")
	if got := f.Ctl("run", "on-b", "--script", "cat note"); got != "kept\n" {
		t.Errorf("after the partition the note reads %q", got)
	}
}

func TestFleetLosesItsLeader(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3, Server: []harness.Option{fleettest.Without("pause")}})
	f.Ctl("create", "on-a")
	f.Ctl("fleet", "cordon", "c")
	f.Replace(1)
	f.Replace(2)

	f.Hosts[0].Kill()
	f.Ctl("create", "on-b")
	f.Await("a new leader", func(s fleettest.Status) bool { return s.Leader == "b" })
	f.Ctl("fleet", "finalize")
	s := f.Status()
	if s.Load() != "a:1 b:1 c:0" || !s.Host("c").Cordoned || strings.Join(s.Features.HeldBack["pause"], ",") != "a" {
		t.Fatalf("after the leader's death: %+v", s)
	}

	fleetRefuses(t, f.Try("fleet", "remove", "b"), "is up")
	f.Ctl("fleet", "remove", "a")
	f.Await("the new leader to publish", func(s fleettest.Status) bool { return strings.Join(s.Features.Ready, ",") == "pause" })
	fleetRefuses(t, f.Try("info", "on-a"), "unknown handle")
	f.Replace(0, "pause")
	fleetAwaitLoad(t, f, "a:1 b:1 c:0")
}

func TestFleetLosesEtcd(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 1})
	a := f.Hosts[0]
	f.Ctl("create", "web")
	for _, fail := range []func(){f.Etcd.Freeze, f.Etcd.Kill} {
		fail()
		fleetRefuses(t, f.Try("create"), "etcd is unavailable at "+f.Etcd.URL)
		a.Restart()
		// Labels are finalized, which the server now knows only from its disk.
		a.Create(&proto.CreateRequest{Labels: []*proto.Label{{Key: new("local")}}})
		if got := a.Ctl("run", "web", "--script", "echo alive"); got.Stdout != "alive\n" {
			t.Fatalf("on the local socket: %v", got)
		}
	}
	f.Etcd.Restart()
	fleetAwaitLoad(t, f, "a:3")

	f.Etcd.Wipe()
	fleetAwaitLoad(t, f, "a:3")
	f.Ctl("info", "web")
}
