package feature

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"pgregory.net/rapid"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// Depots and fleets store these, so a line here may be added but never changed.
func TestReleasedFeaturesKeepTheirIDs(t *testing.T) {
	for id, name := range (compat.Features{
		1: "base", 2: "processes", 3: "images", 4: "udp-ports", 5: "port-mappings", 6: "pids-limit", 7: "cpu-cap", 8: "atomic-create",
		9: "pause", 10: "labels", 11: "grace-time", 12: "bulk-info", 13: "capacity", 14: "file-streams", 15: "events", 16: "metrics",
	}) {
		if got := All()[id]; got != name {
			t.Errorf("feature %d is %q, want %q", id, got, name)
		}
	}
}

func TestTableIsSound(t *testing.T) {
	names := slices.Compact(slices.Sorted(maps.Values(All())))
	if err := All().Validate(); err != nil || len(names) != len(table) {
		t.Errorf("%d declarations give %d distinct features: %v", len(table), len(names), err)
	}
	for _, d := range table {
		for _, field := range d.fields {
			if _, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("warden." + field)); err != nil {
				t.Errorf("%s claims %s: %v", d.name, field, err)
			}
		}
	}
}

func TestEveryAdditionBelongsToAFeature(t *testing.T) {
	for number := range proto.Message_Type_name {
		kind := proto.Message_Type(number)
		if kind == proto.Message_Error || kind == proto.Message_Hello || kind == proto.Message_Features {
			continue
		}
		request, err := proto.NewRequest(kind)
		if err != nil {
			t.Fatal(err)
		}
		if used := UsedBy(request); (len(used) > 0) != (kind >= 100) {
			t.Errorf("%s (%d) uses %v", kind, number, used)
		}
		fields := request.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			name := strings.TrimPrefix(string(fields.Get(i).FullName()), "warden.")
			if fields.Get(i).Number() >= 100 && !slices.ContainsFunc(table, func(d declaration) bool { return slices.Contains(d.fields, name) }) {
				t.Errorf("no feature claims %s", name)
			}
		}
	}
}

func TestUsedBy(t *testing.T) {
	tcp, udp := proto.PortMapping_TCP.Enum(), proto.PortMapping_UDP.Enum()
	for _, c := range []struct {
		request proto.Payload
		want    []compat.ID
	}{
		{&proto.CreateRequest{Rootfs: new("/stacks/oci:one"), GraceTime: new(uint32(5))}, nil},
		{(*proto.CreateRequest)(nil), nil},
		{&proto.CreateRequest{Rootfs: new("docker://debian")}, []compat.ID{Images}},
		{&proto.CreateRequest{NeverReap: new(true), Labels: []*proto.Label{{}}}, []compat.ID{Labels, GraceTime}},
		{&proto.CreateRequest{Limits: &proto.Limits{Pids: new(uint64(0)), CpuCores: new(1.5)}}, []compat.ID{PidsLimit, CPUCap, AtomicCreate}},
		{&proto.CreateRequest{Mappings: []*proto.PortMapping{{Protocol: tcp}}}, []compat.ID{AtomicCreate}},
		{&proto.CreateRequest{Mappings: []*proto.PortMapping{{}, {Protocol: udp}}}, []compat.ID{UDPPorts, AtomicCreate}},
		{&proto.NetInRequest{Protocol: tcp}, nil},
		{&proto.NetInRemoveRequest{Protocol: udp}, []compat.ID{UDPPorts, PortMappings}},
		{&proto.NetOutRequest{Protocol: proto.NetOutRequest_UDP.Enum()}, nil},
		{&proto.LimitCpuRequest{Cores: new(0.0)}, []compat.ID{CPUCap}},
		{&proto.BulkInfoRequest{Labels: []*proto.Label{{}}}, []compat.ID{Labels, BulkInfo}},
	} {
		if got := UsedBy(c.request).IDs(); !slices.Equal(got, c.want) {
			t.Errorf("%T{%v} uses %v, want %v", c.request, c.request, got, c.want)
		}
	}
}

func TestWithout(t *testing.T) {
	got, err := Without([]string{"pause", "labels", "pause"})
	if lost := All().Minus(got); err != nil || !maps.Equal(lost, Of(Pause, Labels)) {
		t.Errorf("lost %v, %v", lost, err)
	}
	for _, name := range []string{"base", "Pause", ""} {
		if _, err := Without([]string{name}); err == nil || !strings.Contains(err.Error(), "those are processes, images") {
			t.Errorf("disabling %q: got %v, want a refusal that lists the choices", name, err)
		}
	}
}

func TestStored(t *testing.T) {
	want := compat.Set{Compat: Of(Labels), ROCompat: Of(Pause), Incompat: Of(Base)}
	if got := Stored(Of(Base, Pause, Labels, Events)); got.Compare(want) != 0 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPolicyOffersInitOnlyItsOwnFeatures(t *testing.T) {
	offer := Policy(Of(Base, Processes, Labels), Init)
	if !maps.Equal(offer.Supported, Of(Base, Processes)) || !maps.Equal(offer.Required, Legacy()) {
		t.Errorf("got %v", offer)
	}
}

func TestBothSidesOfANegotiationAgree(t *testing.T) {
	subsets := rapid.Map(rapid.SliceOf(rapid.SampledFrom([]compat.ID{Base, Pause, Labels})), func(ids []compat.ID) compat.Features { return Of(ids...) })
	offers := rapid.Custom(func(t *rapid.T) Offer {
		required := subsets.Draw(t, "required")
		return Offer{Supported: FromWire(ToWire(subsets.Draw(t, "supported").Union(required))), Required: required}
	})
	rapid.Check(t, func(t *rapid.T) {
		client, server := offers.Draw(t, "client"), offers.Draw(t, "server")
		ours, err := Negotiate(Client, client, Server, server)
		theirs, theirErr := Negotiate(Server, server, Client, client)
		if (err == nil) != (theirErr == nil) || !maps.Equal(ours, theirs) {
			t.Fatalf("the client has %v, %v; the server %v, %v", ours, err, theirs, theirErr)
		}
		missing := server.Required.Minus(client.Supported)
		if len(missing) == 0 {
			missing = client.Required.Minus(server.Supported)
		}
		if len(missing) == 0 {
			if err != nil || !maps.Equal(ours, client.Supported.Intersect(server.Supported)) {
				t.Fatalf("got %v, %v", ours, err)
			}
		} else if !errors.Is(err, fault.Unsupported) || !strings.HasPrefix(err.Error(), "unsupported feature "+missing.String()) {
			t.Fatalf("got %v, want a refusal that names %v", err, missing)
		}
	})
}
