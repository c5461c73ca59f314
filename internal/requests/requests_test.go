package requests

import (
	"slices"
	"testing"

	"github.com/warden/warden/proto"
)

func TestEverySpecIsSound(t *testing.T) {
	if got, want := len(All()), len(proto.Message_Type_name)-1; got != want {
		t.Errorf("%d specs for %d requests", got, want)
	}
	for _, spec := range All() {
		switch {
		case spec.Summary == "":
			t.Errorf("%s has no summary", spec.Type)
		case spec.Observer && (!spec.ReadOnly || spec.Target == Container):
			t.Errorf("%s observes, but changes something or names a container", spec.Type)
		case spec.Target == AnyServer && !spec.ReadOnly:
			t.Errorf("%s would change whichever server of a fleet answers", spec.Type)
		case len(spec.DataFields) > 0 && spec.Stream == NoStream:
			t.Errorf("%s does not stream, so Client.Do would lose its data fields", spec.Type)
		}
	}
}

// Clients depend on these traits of the original's requests.
func TestTheOriginalsRequests(t *testing.T) {
	type types = []proto.Message_Type
	for name, c := range map[string]struct {
		has  func(Spec) bool
		want types
	}{
		"for no container": {func(s Spec) bool { return s.Target != Container }, types{proto.Message_Create, proto.Message_Ping, proto.Message_List, proto.Message_Echo}},
		// Link and Stream are absent, because the server forgets a job that they deliver.
		"read-only":    {func(s Spec) bool { return s.ReadOnly }, types{proto.Message_Info, proto.Message_Ping, proto.Message_List, proto.Message_Echo}},
		"streaming":    {func(s Spec) bool { return s.Stream != NoStream }, types{proto.Message_Stream}},
		"observers":    {func(s Spec) bool { return s.Observer }, nil},
		"of a feature": {func(s Spec) bool { return len(s.Features) > 0 }, nil},
	} {
		var got types
		for _, spec := range All() {
			if spec.Type < proto.Message_Hello && c.has(spec) {
				got = append(got, spec.Type)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
