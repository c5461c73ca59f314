//go:build !guest

package integration_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func without(features ...string) harness.Option {
	return harness.Set("server.disabled_features", features)
}

func expectDepotFeatures(t *testing.T, h *harness.Host, want string) {
	t.Helper()
	var set compat.Set
	mustDo(t, json.Unmarshal(must(os.ReadFile(filepath.Join(h.Depot, "features.json")))(t), &set))
	if got := string(must(json.Marshal(set))(t)); got != want {
		t.Fatalf("the depot has %s, want %s", got, want)
	}
}

func addDepotFeature(t *testing.T, h *harness.Host, class string) (undo func()) {
	path := filepath.Join(h.Depot, "features.json")
	before := must(os.ReadFile(path))(t)
	editJSON(t, path, func(set jsonObject) {
		var features compat.Features
		mustDo(t, json.Unmarshal(set[class], &features))
		set[class] = must(json.Marshal(features.Union(compat.Features{60: "time-travel"})))(t)
	})
	return func() { mustDo(t, os.WriteFile(path, before, 0o600)) }
}

// hostState describes the depot's files and all that the server has in the kernel.
func hostState(t *testing.T, h *harness.Host) string {
	state := slices.DeleteFunc(h.Leftovers(), func(line string) bool { return strings.HasPrefix(line, "process") })
	mustDo(t, filepath.Walk(h.Depot, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Name() != "disk.img" { // the kernel writes that one
			state = append(state, fmt.Sprint(path, info.Size(), info.ModTime()))
		}
		return err
	}))
	return strings.Join(state, "\n")
}

const initialFeatures = `{"compat":{},"ro_compat":{},"incompat":{"1":"base"}}`

func TestFeatureIsStoredAtFirstUse(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	expectDepotFeatures(t, h, initialFeatures)
	c := h.Create(nil)
	c.NetIn()
	c.Output("true")
	conn := h.Connect()
	conn.Call(&proto.LimitPidsRequest{Handle: &c.Handle})
	conn.Call(&proto.PauseRequest{Handle: new("no such container")})
	expectDepotFeatures(t, h, initialFeatures)

	// Nothing was used, so an older release takes over, and refuses what it lacks.
	h.Restart(without("pause", "labels"))
	c.Output("true")
	mustRefuse(t, h.Connect().Call(&proto.PauseRequest{Handle: &c.Handle}), `unsupported feature "pause"`)
	mustRefuse(t, h.Connect().Call(&proto.CreateRequest{Labels: []*proto.Label{{Key: new("k")}}}), `unsupported feature "labels"`)

	h.Restart(without())
	must(c.Client.SetLabels(h.Context(), &proto.SetLabelsRequest{Handle: &c.Handle, Labels: []*proto.Label{{Key: new("k")}}}))(t)
	h.Restart(without("labels"))
	c.NetIn()
	h.Restart(without())
	if labels := c.Info().GetLabels(); len(labels) != 1 {
		t.Errorf("an older release left the labels %v", labels)
	}

	mustDo(t, c.Client.Pause(h.Context(), c.Handle))
	expectDepotFeatures(t, h, `{"compat":{"10":"labels"},"ro_compat":{"9":"pause"},"incompat":{"1":"base"}}`)
	h.Restart(without("pause"))
	mustRefuse(t, h.Connect().Call(&proto.DestroyRequest{Handle: &c.Handle}), `"pause"`)
	h.Restart(without())
}

func TestDepotWithoutFeaturesGetsTheLegacySet(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	h.Drain()
	mustDo(t, os.Remove(filepath.Join(h.Depot, "features.json")))
	h.Start()
	expectDepotFeatures(t, h, initialFeatures)
	if strings.Count(h.Log(), "no features.json") != 1 {
		t.Errorf("want one warning in\n%s", h.Log())
	}
	c.Output("true")
}

func TestUnknownDepotFeatures(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	url := servePage(t, h, c, "up")
	mortal := h.Create(&proto.CreateRequest{GraceTime: new(uint32(0))})
	// A crash leaves the next server things to clean up, and a reload things to repair.
	harness.WaitFor(t, "a warm container", func() bool { return strings.Count(h.Sh("ip -o link show up"), " w-") == 3 })
	h.Kill()
	h.ReloadFirewall()

	undo := addDepotFeature(t, h, "incompat")
	before := hostState(t, h)
	mustFail(t, h.TryStart(), `"time-travel"`)
	if after := hostState(t, h); after != before {
		t.Errorf("a refused start changed\n%s\ninto\n%s", before, after)
	}
	undo()

	undo = addDepotFeature(t, h, "ro_compat")
	before = hostState(t, h)
	h.Start()
	mustList(t, h, c.Handle, mortal.Handle)
	if info := c.Info(); len(info.GetJobIds()) != 1 || info.GetDiskStat().GetBytesUsed() == 0 {
		t.Errorf("Info is %v", info)
	}
	c.Client.CloseIdle()
	for _, req := range []proto.Payload{
		&proto.CreateRequest{}, &proto.DestroyRequest{Handle: &c.Handle}, &proto.RunRequest{Handle: &c.Handle, Script: new("true")},
		&proto.LinkRequest{Handle: &c.Handle, JobId: new(uint32(1))}, &proto.NetInRequest{Handle: &c.Handle},
	} {
		conn := h.Connect()
		mustRefuse(t, conn.Call(req), `read-only: the depot uses feature "time-travel"`)
		mustDo(t, conn.Close())
	}
	h.Drain()
	if after := hostState(t, h); after != before {
		t.Errorf("a read-only server changed\n%s\ninto\n%s", before, after)
	}
	undo()

	addDepotFeature(t, h, "compat")
	snapshot := filepath.Join(h.Depot, c.Handle, "snapshot.json")
	editJSON(t, snapshot, func(s jsonObject) { s["era"] = []byte(`{"year":1985}`) })
	h.Start()
	mustDo(t, checkPage(h, url, "up"))
	must(c.Client.LimitPids(h.Context(), &proto.LimitPidsRequest{Handle: &c.Handle, Max: new(uint64(100))}))(t)
	expectDepotFeatures(t, h, `{"compat":{"6":"pids-limit","60":"time-travel"},"ro_compat":{},"incompat":{"1":"base"}}`)
	if text := string(must(os.ReadFile(snapshot))(t)); !strings.Contains(text, `"era":{"year":1985}`) || !strings.Contains(text, `"pids":100`) {
		t.Errorf("the snapshot is %s", text)
	}
	awaitNoLeftovers(t, h, mortal.Handle)
}

func TestHello(t *testing.T) {
	h := harness.Start(t, onBusybox(t), without("events"))
	feature := func(id uint32, name string) []*proto.Feature { return []*proto.Feature{{Id: &id, Name: &name}} }
	base := feature(1, "base")
	for want, hello := range map[string]*proto.HelloRequest{
		`"time-travel" (60): the client requires it`: {Supported: base, Required: feature(60, "time-travel")},
		`"events" (15): the client requires it`:      {Supported: base, Required: feature(15, "events")},
		`"base" (1): the server requires it`:         {Supported: feature(2, "processes")},
		"want 1 to 63":                               {Supported: append(feature(64, "huge"), base...)},
	} {
		conn := h.Connect()
		mustRefuse(t, conn.Call(hello), want)
		mustBeClosed(t, conn)
	}

	c := h.Create(&proto.CreateRequest{Mappings: []*proto.PortMapping{{}}, Labels: []*proto.Label{{Key: new("k")}}})
	legacy, modern := h.Connect(), h.Connect()
	modern.Call(&proto.HelloRequest{Supported: slices.Concat(base, feature(5, "renamed"), feature(60, "time-travel")), Software: new("test 1.0")})
	if info := legacy.Call(&proto.InfoRequest{Handle: &c.Handle}).(*proto.InfoResponse); info.Mappings != nil || info.Labels != nil {
		t.Errorf("a legacy client got additions: %v", info)
	}
	if info := modern.Call(&proto.InfoRequest{Handle: &c.Handle}).(*proto.InfoResponse); len(info.Mappings) != 1 || info.Labels != nil {
		t.Errorf("a client of mappings and not labels got %v", info)
	}
	mustRefuse(t, legacy.Call(&proto.HelloRequest{Supported: base}), "first request")

	shown := h.Ctl("features")
	for _, want := range []string{"events", "labels", "test 1.0", "1/1"} {
		if !strings.Contains(shown.Stdout, want) {
			t.Errorf("no %q in %v", want, shown)
		}
	}
}
