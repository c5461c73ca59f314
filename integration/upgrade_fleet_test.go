//go:build upgrade

package integration_test

import (
	"path/filepath"
	"testing"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

func TestUpgradeAFleetFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	release := filepath.Join(harness.Checkout(), ".cache", "release-c44dd90")
	f := fleettest.Start(t, fleettest.Options{Hosts: 2, Server: []harness.Option{harness.Server(filepath.Join(release, "wardend"))}})
	old := func(args ...string) {
		t.Helper()
		if got := f.Outside.Exec(filepath.Join(release, "wardenctl"), append([]string{"--fleet", f.Etcd.URL, "--tls-dir", f.TLSDir}, args...)...); got.Status != 0 {
			t.Fatalf("the release's wardenctl %q: %v", args, got)
		}
	}
	upgrade := func(i int) {
		f.Hosts[i].Configure(harness.Server(harness.Binary("wardend")))
		f.Replace(i)
	}
	old(f.AppCommand("early", 2)...)

	upgrade(0)
	fleetStartApp(f, "mixed", 2)
	f.Ctl("fleet", "finalize")
	fleetRefuses(t, f.Try("fleet", "drain", "a"), "fleet-apps")

	upgrade(1)
	f.Ctl("fleet", "finalize")
	fleetStartApp(f, "web", 2, "--restart", "always")
	f.Ctl("fleet", "drain", "a")
	for app, want := range map[string]string{"early": "a b", "mixed": "a b", "web": "b b"} {
		fleetWantLayout(t, f, app, want)
	}
	old("create", "late")
	old("app", "stop", "mixed")
	f.Ctl("app", "stop", "early")
	fleetAwaitLoad(t, f, "a:0 b:3")
}
