//go:build !guest

package integration_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

func fleetRefusesServer(t *testing.T, h *harness.Host, text string) {
	t.Helper()
	if err := h.TryStart(); err == nil || !strings.Contains(err.Error(), text) || h.Wait() <= 0 {
		t.Fatalf("want the server to fail with %q, got %v", text, err)
	}
}

func TestFleetRollsForwardAndBackUnderTraffic(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3, Server: []harness.Option{fleettest.Without("pause")}})
	f.Ctl("create", "scratch", "--memory", "1G") // which the app must not steer clear of
	f.Ctl(f.AppCommand("web", 6)...)
	fleetWantLoad(t, f, "a:3 b:2 c:2")
	traffic := f.StartTraffic()
	roll := func(without ...string) {
		for i := range f.Hosts {
			f.Replace(i, without...)
			fleetRefuses(t, f.Try("pause", "scratch"), `unsupported feature "pause"`)
		}
	}

	roll()
	fleetRefuses(t, f.Hosts[0].Ctl("pause", "scratch"), "the fleet has not finalized it")
	roll("pause")
	roll()
	f.Await("the leader to publish", func(s fleettest.Status) bool { return slices.Equal(s.Features.Ready, []string{"pause"}) })
	f.Ctl("fleet", "finalize")
	for _, h := range f.Hosts {
		if record, err := os.ReadFile(filepath.Join(h.Depot, ".warden", "fleet.json")); !strings.Contains(string(record), `"pause"`) {
			t.Errorf("after finalize the record is %q: %v", record, err)
		}
	}
	f.Ctl("pause", "scratch")
	f.Ctl("resume", "scratch")

	// The record on disk is enough to refuse a rollback now.
	c := f.Hosts[2]
	f.Etcd.Kill()
	c.Drain()
	c.Configure(fleettest.Without("pause"))
	fleetRefusesServer(t, c, "pause")
	f.Etcd.Restart()
	f.Replace(2)

	if answered, failures := traffic.Stop(); answered == 0 || len(failures) > 0 {
		t.Errorf("%d requests were answered, and these failed: %v", answered, failures)
	}
	f.Ctl("app", "stop", "web")
	fleetAwaitLoad(t, f, "a:1 b:0 c:0")
}

func TestFleetRefusesAtTheDoor(t *testing.T) {
	t.Parallel()
	f := fleettest.New(t, fleettest.Options{Hosts: 2})
	a, b := f.Hosts[0], f.Hosts[1]
	f.Replace(0)
	f.Await("a to lead", func(s fleettest.Status) bool { return s.Leader == "a" })

	b.Configure(fleettest.Without("labels"))
	fleetRefusesServer(t, b, "labels")
	b.Configure(fleettest.Without(), harness.Set("fleet.name", "a"))
	fleetRefusesServer(t, b, "belongs to the running server at "+a.IP)
	if _, err := os.Stat(b.Depot); !os.IsNotExist(err) {
		t.Errorf("a refused server made its depot: %v", err)
	}

	// A server that cannot ask serves the legacy set until it can.
	f.Etcd.Kill()
	b.Restart(fleettest.Without("labels"), harness.Set("fleet.name", "b"))
	b.Create(nil).Destroy()
	fleetRefuses(t, b.Ctl("capacity"), "yet to join")
	f.Etcd.Restart()
	if status := b.Wait(); status <= 0 || !strings.Contains(b.Log(), "the fleet refuses") {
		t.Errorf("the late refusal ended the server with status %d", status)
	}
	if s := f.Status(); len(s.Hosts) != 1 {
		t.Errorf("a refused server counts: %+v", s)
	}
	f.Replace(1)
}
