//go:build !guest

package integration_test

import (
	"strings"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

func TestFleetKeepsHandlesUniqueAfterEtcdLosesItsData(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3})
	a, b, c := f.Hosts[0], f.Hosts[1], f.Hosts[2]
	f.Ctl("create", "on-a")
	f.Ctl("create", "on-b")
	f.Ctl("run", "on-b", "--script", "echo kept > note")
	harness.WaitFor(t, "a to remember c", func() bool {
		return strings.Contains(a.Sh(`cat "$1"/.warden/fleet.json`, a.Depot), `"c"`)
	})
	for _, h := range f.Hosts {
		h.Drain()
	}
	f.Etcd.Wipe()
	fleetRefuses(t, f.Try("info", "on-b"), "no members")
	a.Start()
	f.Await("a to register", func(s fleettest.Status) bool { return s.Host("a").Containers == 1 && !s.Host("a").Awaited })

	for _, command := range [][]string{{"create", "on-b"}, {"info", "on-b"}, {"destroy", "on-b"}, {"list"}} {
		fleetRefuses(t, f.Try(append(command, "--json")...), `"unavailable"`, "has yet to register")
	}
	f.Ctl("info", "on-a")
	f.Ctl("create") // a handle that the client makes up is new to every host

	b.Start()
	fleetAwaitLoad(t, f, "a:2 b:1 c:0")
	fleetRefuses(t, f.Try("create", "on-b"), "already exists")
	if got := f.Ctl("run", "on-b", "--script", "cat note"); got != "kept\n" {
		t.Errorf("the note reads %q", got)
	}
	fleetRefuses(t, f.Try("create", "new"), "fleet remove c")
	f.Ctl("fleet", "remove", "c")
	f.Ctl("create", "new")
	c.Start()
}

func TestFleetMemberWaitsForItsAddress(t *testing.T) {
	t.Parallel()
	const late = "198.51.100.200"
	f := fleettest.New(t, fleettest.Options{Hosts: 1})
	a := f.Hosts[0]
	f.Ctl("fleet", "certs", f.TLSDir, late)
	a.Configure(harness.Set("fleet.listen", late+":"+fleettest.Port))
	a.Start()
	a.Create(nil)
	harness.WaitFor(t, "a warning", func() bool { return strings.Contains(a.Log(), "cannot assign requested address") })
	if s := f.Status(); len(s.Hosts) > 0 {
		t.Errorf("it joined before clients could reach it: %+v", s)
	}
	a.Restart() // a drain does not wait for the address

	a.Sh(`ip address add "$1"/32 dev lo`, late)
	f.Outside.Sh(`ip route add "$1" via "$2"`, late, a.IP)
	fleetAwaitLoad(t, f, "a:1")
	f.Ctl("create", "web")
}

func TestFleetPlacesAroundAFullHost(t *testing.T) {
	t.Parallel()
	f := fleettest.New(t, fleettest.Options{Hosts: 2, Server: []harness.Option{onBusybox(t)}})
	a := startOnSmallDepot(t, f.Hosts[0])
	f.Hosts[1].Start()
	fleetAwaitLoad(t, f, "a:0 b:0")
	a.fill()
	defer a.free()

	// Being the emptiest, the full host is the first choice every time.
	for range 3 {
		f.Ctl("create")
	}
	f.Ctl(f.AppCommand("web", 2)...)
	fleetAwaitLoad(t, f, "a:0 b:5")

	f.Ctl("fleet", "cordon", "b")
	fleetRefuses(t, f.Try("create", "--json"), `"exhausted"`, `"depot"`)
}
