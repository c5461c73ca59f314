// Package requests is the one table of the protocol's requests. It is derived
// from the descriptors: each type's options in warden/message.proto, the fields
// of its messages, and the feature that claims it.
package requests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests/options"
	"github.com/warden/warden/proto"
)

// A Target is whom a request is for.
type Target int

const (
	// Server is one particular server.
	Server Target = iota
	// AnyServer is whichever server of a fleet answers.
	AnyServer
	// Container is the container that the request's handle names.
	Container
)

// NoStream is the Stream of a request that is one frame and has one reply.
const NoStream = options.Traits_NONE

// MaxDataField is the highest number that a data field may have.
const MaxDataField = 3

// A Spec describes a type of request. warden/options.proto explains the traits.
type Spec struct {
	Type    proto.Message_Type
	Summary string
	// File is the .proto file that defines the request's message.
	File   string
	Target Target
	// Features is empty for the original's requests, and for Hello and Features.
	Features compat.Features

	Stream     options.Traits_Stream
	DataFields []protowire.Number

	ReadOnly, Observer, Handshake, Reserves, Frequent, EndsJobs bool
	// Restricted means that the restricted socket takes it. See [RequestRule] for its fields.
	Restricted bool
}

// Of returns the spec of a type, or the zero Spec if the type is not a request.
func Of(t proto.Message_Type) Spec { return table()[t] }

// For returns the spec of the type that a payload travels under, as [Of] does.
func For(request proto.Payload) Spec {
	t, _ := proto.TypeOf(request) // the zero type has no spec
	return Of(t)
}

// All returns every spec, in order of type.
func All() []Spec {
	return slices.SortedFunc(maps.Values(table()), func(a, b Spec) int { return cmp.Compare(a.Type, b.Type) })
}

// Handle returns the handle of a request whose target is [Container].
func Handle(request proto.Payload) string {
	return request.(interface{ GetHandle() string }).GetHandle()
}

var table = sync.OnceValue(func() map[proto.Message_Type]Spec {
	specs := map[proto.Message_Type]Spec{}
	for number := range proto.Message_Type_name {
		t := proto.Message_Type(number)
		if t == proto.Message_Error {
			continue
		}
		spec, err := derive(t)
		if err != nil {
			panic(fmt.Sprintf("request %s: %v", t, err)) // a mistake in the .proto files
		}
		specs[t] = spec
	}
	return specs
})

func derive(t proto.Message_Type) (Spec, error) {
	request, err := proto.NewRequest(t)
	if err != nil {
		return Spec{}, err
	}
	response, err := proto.NewResponse(t)
	if err != nil {
		return Spec{}, err
	}
	message := request.ProtoReflect().Descriptor()
	traits := protobuf.GetExtension(t.Descriptor().Values().ByNumber(t.Number()).Options(), options.E_Request).(*options.Traits)
	spec := Spec{
		Type: t, Summary: traits.GetSummary(), File: message.ParentFile().Path(), Features: feature.OfRequest(t),
		Stream: traits.GetStream(), ReadOnly: traits.GetReadOnly(), Observer: traits.GetObserver(),
		Handshake: traits.GetHandshake(), Reserves: traits.GetReserves(), Frequent: traits.GetFrequent(), EndsJobs: traits.GetEndsJobs(),
	}
	_, spec.Restricted = restricted[message.Name()]
	switch handle := message.Fields().ByName("handle"); {
	case handle != nil && handle.Cardinality() == protoreflect.Required:
		spec.Target = Container
	case traits.GetAnyServer():
		spec.Target = AnyServer
	}
	for _, name := range traits.GetDataFields() {
		field := response.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
		if field == nil || field.Number() > MaxDataField {
			return Spec{}, fmt.Errorf("its response has no field %q with a number up to %d", name, MaxDataField)
		}
		spec.DataFields = append(spec.DataFields, field.Number())
	}
	return spec, nil
}
