package restrict

import (
	"errors"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

func newClient(images ...string) Client {
	return Client{Owner: owner.ForUID(7), Config: &config.Config{
		Network: config.Network{Start: netip.MustParseAddr("203.0.113.0"), Size: 16},
		Owners:  &config.Owners{Images: images, Internet: true},
	}}
}

// refused is all that the restricted socket refuses. Whoever adds a request or a
// field decides where it belongs: here, or in the request table.
var refused = strings.Fields(`
	CopyIn CopyOut SharePort Features SaveImage PushImage PruneImages
	CreateRequest.bind_mounts CreateRequest.network
	PortMapping.host_port NetInRequest.host_port
	NetOutRequest.log NetOutRule.log NetOutRemoveRequest.log
	RunRequest.log_tag SpawnRequest.log_tag
	ResourceLimits.memlock ResourceLimits.msgqueue ResourceLimits.nice ResourceLimits.rtprio ResourceLimits.sigpending
	Limits.cpu_shares LimitCpuRequest.limit_in_shares Limits.disk_inodes
	LimitDiskRequest.inode LimitDiskRequest.inode_hard LimitDiskRequest.inode_limit LimitDiskRequest.inode_soft
`)

// set gives a field a value that is not its default and that no check of values refuses.
func set(m protoreflect.Message, field protoreflect.FieldDescriptor) (inner protoreflect.Message) {
	value := m.NewField(field)
	if field.IsList() {
		value = value.List().NewElement()
	}
	switch field.Kind() {
	case protoreflect.MessageKind:
		inner = value.Message()
		if internet := inner.Descriptor().Fields().ByName("internet"); internet != nil {
			set(inner, internet)
		}
	case protoreflect.StringKind:
		value = protoreflect.ValueOfString("198.19.0.1")
		if requests.RequestRule(field) == requests.Image {
			value = protoreflect.ValueOfString("local:a")
		}
	case protoreflect.BoolKind:
		value = protoreflect.ValueOfBool(true)
	case protoreflect.Uint32Kind:
		value = protoreflect.ValueOfUint32(1)
	case protoreflect.Uint64Kind:
		value = protoreflect.ValueOfUint64(1)
	}
	if field.IsList() {
		m.Mutable(field).List().Append(value)
	} else {
		m.Set(field, value)
	}
	return inner
}

var nameField = regexp.MustCompile(`handles?$|^(name|groups|reference|rootfs)$`)

func holdsName(field protoreflect.FieldDescriptor) bool {
	// These two are the names of a feature and of a stream.
	return nameField.MatchString(string(field.Name())) && field.FullName() != "warden.Feature.name" && field.FullName() != "warden.StreamResponse.name"
}

func TestEveryRequestAndFieldIsAllowedOrRefusedOnPurpose(t *testing.T) {
	found := map[string]bool{}
	passes := func(spec requests.Spec, path []protoreflect.FieldDescriptor) bool {
		req, _ := proto.NewRequest(spec.Type)
		m := req.ProtoReflect()
		if internet := m.Descriptor().Fields().ByName("internet"); internet != nil {
			set(m, internet)
		}
		for _, field := range path {
			m = set(m, field)
		}
		err := newClient().Screen(req)
		if err != nil && !errors.Is(err, fault.Denied) {
			t.Errorf("%v: %v", req, err)
		}
		return err == nil
	}
	var try func(requests.Spec, []protoreflect.FieldDescriptor, protoreflect.MessageDescriptor)
	try = func(spec requests.Spec, path []protoreflect.FieldDescriptor, message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			longer := append(slices.Clip(path), field)
			if !passes(spec, longer) {
				found[string(message.Name()+"."+field.Name())] = true
			} else if field.Message() != nil {
				try(spec, longer, field.Message())
			} else if holdsName(field) && requests.RequestRule(field) == requests.Plain {
				t.Errorf("%s can name what is another owner's", field.FullName())
			}
		}
	}
	for _, spec := range requests.All() {
		if req, _ := proto.NewRequest(spec.Type); passes(spec, nil) {
			try(spec, nil, req.ProtoReflect().Descriptor())
		} else {
			found[spec.Type.String()] = true
		}
	}
	for _, name := range refused {
		if !found[name] {
			t.Errorf("%s passes", name)
		}
		delete(found, name)
	}
	if len(found) > 0 {
		t.Errorf("refused, but not on purpose: %v", slices.Sorted(maps.Keys(found)))
	}
}

func TestNoReplyShowsTheServersNames(t *testing.T) {
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			if field := message.Fields().Get(i); field.Message() != nil {
				check(field.Message())
			} else if holdsName(field) && requests.ReplyRule(field) == requests.Plain {
				t.Errorf("%s has no rule", field.FullName())
			}
		}
	}
	for _, spec := range requests.All() {
		if reply, _ := proto.NewResponse(spec.Type); spec.Restricted {
			check(reply.ProtoReflect().Descriptor())
		}
	}
}

func TestOfferedImages(t *testing.T) {
	c := newClient("docker://postgres", "docker://redis:7", "docker://registry.example/team/*", "docker://me/*", "oci:/srv/base", "local:shared")
	for reference, want := range map[string]string{
		"docker://postgres:16":                    "docker://postgres:16",
		"docker://docker.io/library/postgres":     "docker://docker.io/library/postgres",
		"docker://redis:7":                        "docker://redis:7",
		"docker://registry.example/team/a/b:1":    "docker://registry.example/team/a/b:1",
		"docker://me/app":                         "docker://me/app",
		"oci:/srv/base":                           "oci:/srv/base",
		"local:shared":                            "local:shared",
		"local:mine":                              "local:mine@uid7",
		"local:theirs@uid8":                       "local:theirs@uid8@uid7",
		"docker://redis:6":                        "",
		"docker://redis":                          "",
		"docker://postgres2":                      "",
		"docker://other.example/postgres":         "",
		"docker://registry.example/teams/a":       "",
		"docker://registry.example/team/../other": "",
		"oci:/srv/base/../other":                  "",
		"postgres":                                "",
		"/":                                       "",
	} {
		if got, err := c.resolveImage(reference); got != want || (want == "") != errors.Is(err, fault.Denied) {
			t.Errorf("%s: got %q and %v, want %q", reference, got, err, want)
		}
	}
}

func TestOnlyPublicNetworksOpen(t *testing.T) {
	for network, open := range map[string]bool{
		"198.19.0.0/24": true, "198.19.0.1, 198.18.0.1": true, "203.0.113.64": true,
		"": false, " ": false, "0.0.0.0/0": false, "10.1.2.3": false, "169.254.169.254": false, "9.255.255.255-11.0.0.0": false,
		"198.19.0.1,192.168.0.1": false, "203.0.113.63": false, "localhost": false, "8.0.0.0/252.0.0.0": false,
	} {
		err := newClient().Screen(&proto.NetOutRequest{Network: &network, Port: new(uint32(80))})
		if open != (err == nil) || !open && !errors.Is(err, fault.Denied) {
			t.Errorf("%q: %v", network, err)
		}
	}
	offline := newClient()
	offline.Config.Owners.Internet = false
	if err := offline.Screen(&proto.CreateRequest{NetOut: []*proto.NetOutRule{{Internet: new(true)}}}); !errors.Is(err, fault.Denied) {
		t.Errorf("the internet, where it is turned off: %v", err)
	}
	if err := offline.Screen(&proto.NetOutRequest{Deny: []string{"10.0.0.0/8"}}); err != nil {
		t.Errorf("a denial: %v", err)
	}
}
