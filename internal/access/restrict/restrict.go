// Package restrict stands between the restricted socket and the hooks. It refuses
// what the request table does not allow there, and turns an owner's names into
// the server's and back, so that a hook can only ever find the owner's own things.
package restrict

import (
	"fmt"

	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// A Client is one owner under the server's configuration.
type Client struct {
	Owner  owner.Owner
	Config *config.Config
}

func denied(what string) error {
	return fault.Denied.New(what+" is not allowed on the restricted socket", "it needs the server's main socket, as root")
}

// Screen refuses a request, or rewrites its names in place.
func (c Client) Screen(req proto.Payload) error {
	if spec := requests.For(req); !spec.Restricted {
		return denied(spec.Type.String())
	}
	return c.screen(req.ProtoReflect())
}

func (c Client) screen(m protoreflect.Message) error {
	for field, value := range m.Range {
		if err := c.screenField(m, field, value); err != nil {
			return err
		}
	}
	return c.checkNetworks(m.Interface())
}

func (c Client) screenField(m protoreflect.Message, field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch rule := requests.RequestRule(field); {
	case rule == requests.Plain:
		return eachMessage(field, value, c.screen)
	case rule == requests.Unset && value.Equal(field.Default()):
		return nil
	case rule == requests.Name:
		return rewrite(m, field, func(name string) (string, error) { return c.Owner.Qualify(name), nil })
	case rule == requests.Image:
		return rewrite(m, field, c.resolveImage)
	}
	return denied(fmt.Sprintf("%s in %s", field.Name(), field.Parent().Name()))
}

// Present returns a reply as the owner may see it. The reply itself can be shared.
func (c Client) Present(reply proto.Payload) proto.Payload {
	reply = protobuf.CloneOf(reply)
	_ = c.present(reply.ProtoReflect())
	return reply
}

func (c Client) present(m protoreflect.Message) error {
	for field, value := range m.Range {
		switch requests.ReplyRule(field) {
		case requests.Hidden:
			m.Clear(field)
		case requests.Name, requests.Image:
			_ = rewrite(m, field, func(name string) (string, error) { return c.Owner.Unqualify(name), nil })
		default:
			_ = eachMessage(field, value, c.present)
		}
	}
	return nil
}

// eachMessage visits the messages that a field holds, if any.
func eachMessage(field protoreflect.FieldDescriptor, value protoreflect.Value, visit func(protoreflect.Message) error) error {
	switch {
	case field.Message() == nil:
		return nil
	case !field.IsList():
		return visit(value.Message())
	}
	for i := range value.List().Len() {
		if err := visit(value.List().Get(i).Message()); err != nil {
			return err
		}
	}
	return nil
}

// rewrite replaces the strings of a field. An empty one means "none", and stays.
func rewrite(m protoreflect.Message, field protoreflect.FieldDescriptor, replace func(string) (string, error)) error {
	one := func(value protoreflect.Value, set func(protoreflect.Value)) error {
		if value.String() == "" {
			return nil
		}
		text, err := replace(value.String())
		set(protoreflect.ValueOfString(text))
		return err
	}
	if !field.IsList() {
		return one(m.Get(field), func(v protoreflect.Value) { m.Set(field, v) })
	}
	list := m.Get(field).List()
	for i := range list.Len() {
		if err := one(list.Get(i), func(v protoreflect.Value) { list.Set(i, v) }); err != nil {
			return err
		}
	}
	return nil
}
