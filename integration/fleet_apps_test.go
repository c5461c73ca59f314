//go:build !guest

package integration_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/warden/warden/integration/fleettest"
	"github.com/warden/warden/integration/harness"
)

// fleetQuietPeriod is how long a leader watches before it acts.
const fleetQuietPeriod = 10 * time.Second

func startImpatientFleet(t *testing.T) *fleettest.Fleet {
	return fleettest.Start(t, fleettest.Options{Hosts: 3, Server: []harness.Option{fleettest.ReplaceAfter(1)}})
}

func fleetStartApp(f *fleettest.Fleet, name string, instances int, flags ...string) {
	f.Ctl(append(f.AppCommand(name, instances), flags...)...)
}

// fleetOnlyOn runs a step while all other hosts are cordoned.
func fleetOnlyOn(f *fleettest.Fleet, host string, step func()) {
	for i := range f.Hosts {
		if name := fleettest.Name(i); name != host {
			f.Ctl("fleet", "cordon", name)
			defer f.Ctl("fleet", "uncordon", name)
		}
	}
	step()
}

func fleetWantLayout(t *testing.T, f *fleettest.Fleet, app, want string) {
	t.Helper()
	if got := f.Layout(app); got != want {
		t.Fatalf("app %s is on %q, want %q", app, got, want)
	}
}

func fleetAwaitLog(t *testing.T, h *harness.Host, text string) {
	t.Helper()
	harness.WaitFor(t, "a log line with "+text, func() bool { return strings.Contains(h.Log(), text) })
}

func TestFleetReplacesTheAppsOfALostLeader(t *testing.T) {
	t.Parallel()
	f := startImpatientFleet(t)
	fleetStartApp(f, "web", 3, "--restart", "always", "--port", "8080")
	fleetWantLayout(t, f, "web", "a b c")
	fleetOnlyOn(f, "a", func() {
		fleetStartApp(f, "db", 1, "--restart", "always", "--mount", "data:/data")
		fleetStartApp(f, "once", 1)
		fleetStartApp(f, "gone", 1, "--restart", "always")
	})
	if got := f.Ctl("app", "list", "db"); !strings.Contains(got, "never moves: has a volume") {
		t.Errorf("app list shows:\n%s", got)
	}

	f.Hosts[0].Unplug()
	f.Await("b to lead", func(s fleettest.Status) bool { return s.Leader == "b" })
	f.Ctl("app", "stop", "gone")
	f.AwaitLayout("web", "b b c", "b c c")
	for index, i := range f.Instances("web") {
		if got, err := f.Outside.Get("http://" + i.Address); i.Index != index || got != "hello\n" {
			t.Errorf("%+v answers %q: %v", i, got, err)
		}
	}
	fleetRefuses(t, f.Try("app", "list", "db"), "db-0", "unreachable", "has a volume")
	f.Ctl("app", "update", "web", "--env", "VERSION=2")
	updated := f.Layout("web")

	f.Hosts[0].Plug()
	f.Await("a to have only db and once", func(s fleettest.Status) bool { return s.Host("a").State == "up" && s.Host("a").Containers == 2 })
	for app, want := range map[string]string{"web": updated, "db": "a", "once": "a"} {
		fleetWantLayout(t, f, app, want)
	}
	harness.WaitFor(t, "the stopped app to be forgotten", func() bool { return strings.Contains(f.Try("app", "list", "gone").Stderr, "no app is named") })
}

func TestFleetMovesNothingWithoutEtcdOrMostHosts(t *testing.T) {
	t.Parallel()
	f := startImpatientFleet(t)
	a, b, c := f.Hosts[0], f.Hosts[1], f.Hosts[2]
	wantQuietSince := func(start time.Time, what string) {
		t.Helper()
		if waited := time.Since(start); waited < fleetQuietPeriod {
			t.Errorf("the leader acted %v after %s", waited, what)
		}
	}
	f.Ctl("fleet", "cordon", "b")
	fleetStartApp(f, "web", 2, "--restart", "always")
	f.Ctl("fleet", "uncordon", "b")

	b.Drain()
	c.Drain()
	fleetAwaitLog(t, a, "more than half of the hosts")
	start := time.Now()
	b.Start()
	f.AwaitLayout("web", "a b")
	wantQuietSince(start, "a majority was back")

	f.Etcd.Kill()
	c.Start()
	fleetAwaitLog(t, a, "cannot look after the fleet's apps")
	if got := c.Ctl("list").Stdout; !strings.Contains(got, "web-") {
		t.Errorf("without etcd, c has %q", got)
	}
	start = time.Now()
	f.Etcd.Restart()
	fleetAwaitLoad(t, f, "a:1 b:1 c:0")
	wantQuietSince(start, "etcd was back")
}

func TestFleetLeaderIsInterruptedMidway(t *testing.T) {
	t.Parallel()
	f := startImpatientFleet(t)
	// An instance starts only while the outside offers this port.
	const gate = harness.OutsideIP + ":8099"
	open := func() func() error {
		server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
		listener := f.Outside.Listen("tcp", gate)
		go func() { _ = server.Serve(listener) }()
		return server.Close
	}
	closeGate := open()
	fleetOnlyOn(f, "c", func() {
		for _, name := range []string{"web", "gone"} {
			fleetStartApp(f, name, 1, "--restart", "always", "--allow", harness.OutsideIP,
				"--command", "until busybox wget -qO- http://"+gate+"; do sleep 0.1; done; exec busybox httpd -f -p $PORT")
		}
	})
	mustDo(t, closeGate())

	f.Hosts[2].Drain()
	f.AwaitLayout("gone", "a(starting)", "b(starting)")
	f.Ctl("app", "stop", "gone")
	fleetWantLayout(t, f, "gone", "")

	f.AwaitLayout("web", "a(starting)", "b(starting)")
	f.Hosts[0].Kill()
	f.Hosts[0].Start()
	closeGate = open()
	defer func() { _ = closeGate() }()
	f.AwaitLayout("web", "a", "b")
	fleetAwaitLog(t, f.Hosts[1], "replaced an instance")
}

func TestFleetDrainLeavesNoGap(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 2, Server: []harness.Option{fleettest.Without("fleet-apps")}})
	fleetRefuses(t, f.Try("fleet", "drain", "a"), "fleet-apps", "fleet finalize")
	f.Replace(0)
	f.Replace(1)
	images := harness.TempDir(t)
	mustDo(t, must(layout.Write(images, empty.Index))(t).AppendImage(must(mutate.Config(imageOn(t, f.Hosts[0], nil, "mkdir -p var/state"),
		v1.Config{Cmd: []string{"sleep", "3600"}, Volumes: map[string]struct{}{"/var/state": {}}}))(t)))
	fleetOnlyOn(f, "a", func() {
		fleetStartApp(f, "early", 1)
		fleetRefuses(t, f.Try("app", "scale", "early", "2"), "fleet finalize")
		f.Ctl("fleet", "finalize")
		fleetStartApp(f, "web", 1, "--port", "8080")
		fleetStartApp(f, "db", 1, "--mount", "data:/data")
		f.Ctl("app", "start", "--name", "cache", "--rootfs", "oci:"+images, "--no-health-check")
	})
	if got := f.Instances("cache"); len(got) != 1 || got[0].Pinned != "has a volume" {
		t.Errorf("an image with a volume runs as %+v", got)
	}
	fleetRefuses(t, f.Try("fleet", "drain", "nowhere"), "no host")
	traffic := f.StartBalancedTraffic("8080")

	f.Ctl("fleet", "cordon", "b")
	fleetRefuses(t, f.Try("fleet", "drain", "a"), "move app web", "2 cordoned")
	fleetWantLayout(t, f, "web", "a")

	f.Ctl("fleet", "uncordon", "b")
	got := f.Ctl("fleet", "drain", "a")
	for _, want := range []string{"web-0 moved to web-0-g2", "db-0 stays: it has a volume", "cache-0 stays", "early-0 stays"} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
	fleetWantLayout(t, f, "web", "b")
	if answered, failures := traffic.Stop(); answered == 0 || len(failures) > 0 {
		t.Errorf("%d requests were answered; failures: %v", answered, failures)
	}
	if s := f.Status(); !s.Host("a").Cordoned {
		t.Errorf("after the drain: %+v", s)
	}
}

func TestFleetScalesApartAndUpdatesInPlace(t *testing.T) {
	t.Parallel()
	f := fleettest.Start(t, fleettest.Options{Hosts: 3})
	fleetOnlyOn(f, "a", func() { fleetStartApp(f, "web", 2, "--port", "8080") })
	f.Ctl("app", "update", "web", "--env", "VERSION=2")
	fleetWantLayout(t, f, "web", "a a")
	f.Ctl("app", "scale", "web", "6")
	fleetWantLayout(t, f, "web", "a a b b c c")

	// The test's etcd has no TLS, so anyone can write to it.
	type pair struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value,omitempty"`
	}
	call := func(method string, request pair) (reply struct{ Kvs []pair }) {
		body, _ := json.Marshal(request)
		response, err := f.Outside.HTTPClient().Post(f.Etcd.URL+"/v3/kv/"+method, "application/json", bytes.NewReader(body))
		mustDo(t, err)
		defer response.Body.Close()
		mustDo(t, json.NewDecoder(response.Body).Decode(&reply))
		return reply
	}
	record := call("range", pair{Key: []byte("/warden/apps/web")}).Kvs[0]
	call("put", pair{[]byte("/warden/apps/other"), slices.Clone(record.Value)})
	call("put", pair{record.Key, bytes.ReplaceAll(record.Value, []byte("VERSION=2"), []byte("VERSION=3"))})
	for _, app := range []string{"web", "other"} {
		fleetRefuses(t, f.Try("app", "scale", app, "7"), "not signed")
	}
	f.Ctl("app", "stop", "web")
	fleetAwaitLoad(t, f, "a:0 b:0 c:0")
}
