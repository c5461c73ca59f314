// Package proto is Warden's wire protocol: its messages, generated from
// warden/*.proto, and the frames that carry them.
package proto

//go:generate go run ../scripts/protogen warden/*.proto proto

import (
	"errors"
	"fmt"
	"sync"

	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Payload is a request or a response.
type Payload = protobuf.Message

// ErrUnknownType reports a type number that this package has no message for.
var ErrUnknownType = errors.New("unknown message type")

// NewRequest returns an empty request of type t.
func NewRequest(t Message_Type) (Payload, error) { return newPayload(t, "Request") }

// NewResponse returns an empty response of type t.
func NewResponse(t Message_Type) (Payload, error) { return newPayload(t, "Response") }

func newPayload(t Message_Type, role string) (Payload, error) {
	found, err := protoregistry.GlobalTypes.FindMessageByName(payloadName(t, role))
	if err != nil {
		return nil, fmt.Errorf("%w %d", ErrUnknownType, t)
	}
	return found.New().Interface(), nil
}

// TypeOf returns the type that p travels under.
func TypeOf(p Payload) (Message_Type, error) {
	name := p.ProtoReflect().Descriptor().FullName()
	t, ok := typesByPayload()[name]
	if !ok {
		return 0, fmt.Errorf("%w %s", ErrUnknownType, name)
	}
	return t, nil
}

func payloadName(t Message_Type, role string) protoreflect.FullName {
	return protoreflect.FullName("warden." + t.String() + role)
}

var typesByPayload = sync.OnceValue(func() map[protoreflect.FullName]Message_Type {
	types := map[protoreflect.FullName]Message_Type{}
	for number := range Message_Type_name {
		t := Message_Type(number)
		types[payloadName(t, "Request")] = t
		types[payloadName(t, "Response")] = t
	}
	return types
})

// Request decodes the envelope's payload as a request.
func (x *Message) Request() (Payload, error) { return x.decode("Request") }

// Response decodes the envelope's payload as a response, which may be an
// [ErrorResponse].
func (x *Message) Response() (Payload, error) { return x.decode("Response") }

func (x *Message) decode(role string) (Payload, error) {
	p, err := newPayload(x.GetType(), role)
	if err != nil {
		return nil, err
	}
	if err := protobuf.Unmarshal(x.GetPayload(), p); err != nil {
		return nil, fmt.Errorf("invalid %s%s: %w", x.GetType(), role, err)
	}
	return p, nil
}
