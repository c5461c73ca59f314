package app

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func TestRecordKeepsAnyBytes(t *testing.T) {
	text := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		revision := func() Revision {
			return Revision{1, Definition{
				Droplet: &Droplet{"00", []string{""}}, Command: text.Draw(t, "command"), BeforeStop: text.Draw(t, "hook"),
				Env: rapid.SliceOfN(text, 1, 3).Draw(t, "env"), Volumes: []Volume{{Name: "v", Path: text.Draw(t, "path")}},
			}}
		}
		want := &Record{Name: "web", Current: revision(), Previous: new(revision()), Rollout: &Rollout{KindRestart, revision(), new(0)}}
		data, err := want.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := ParseRecord(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s reads as %+v, %v", data, got, err)
		}
	})
}

func TestParseRecordRefuses(t *testing.T) {
	for data, want := range map[string]fault.Kind{
		`{"format": 2}`: fault.Unsupported,
		`{"format": 1}`: fault.Invalid,
		`{"format": 1, "instances": 5000, "current": {"droplet": {}}}`: fault.Invalid,
	} {
		if _, err := ParseRecord([]byte(data)); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", data, err, want)
		}
	}
}

func TestHandlesNameTheirInstance(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name, index := rapid.StringMatching(`[a0g][-a0g.]{0,8}`).Draw(t, "name"), rapid.IntRange(0, MaxInstances).Draw(t, "index")
		handle := handles.Of(name, index, rapid.IntRange(1, 20).Draw(t, "generation"))
		if gotName, gotIndex, ok := ParseHandle(handle); !ok || gotName != name || gotIndex != index {
			t.Fatalf("%s is instance %d of %q (%t)", handle, gotIndex, gotName, ok)
		}
	})
}

func TestSurplusNeverTakesTheOnlyOneThatServes(t *testing.T) {
	instance := func(handle string, state dea.State, open bool) *dea.Instance {
		_, index, _ := ParseHandle(handle)
		return &dea.Instance{Handle: handle, Index: index, State: state, Info: &proto.InfoResponse{SharedPort: &proto.SharedPort{Open: &open}}}
	}
	survey := Survey{Instances: []*dea.Instance{
		instance("web-0", dea.Running, false), instance("web-0-g2", dea.Running, true),
		instance("web-1", dea.Running, true), instance("web-1-g2", dea.Starting, false),
		instance("web-2", dea.Crashed, true), instance("web-2-g2", dea.Unhealthy, true),
		instance("web-3", dea.Running, true),
	}}
	got := Survey{Instances: (&Record{Instances: 3}).Surplus(survey)}.handles()
	if want := []string{"web-0", "web-1-g2", "web-3"}; !slices.Equal(got, want) {
		t.Errorf("the surplus is %q, want %q", got, want)
	}
}
