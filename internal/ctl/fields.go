package ctl

import (
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/proto"
)

// printResponse prints a response as JSON, or as the original does: a line of
// "name : value" for each field that is set.
func (s *session) printResponse(response proto.Payload) error {
	if s.json {
		return s.printJSON(message{response})
	}
	var b strings.Builder
	s.appendFields(&b, "", response.ProtoReflect())
	_, err := io.WriteString(s.stdout, b.String())
	return err
}

func (s *session) appendFields(b *strings.Builder, prefix string, m protoreflect.Message) {
	for _, field := range fieldsOf(m.Descriptor()) {
		name := prefix + string(field.Name())
		if field.IsList() {
			list := m.Get(field).List()
			for i := range list.Len() {
				s.appendValue(b, fmt.Sprintf("%s[%d]", name, i), field, list.Get(i))
			}
		} else if m.Has(field) {
			s.appendValue(b, name, field, m.Get(field))
		}
	}
}

func (s *session) appendValue(b *strings.Builder, name string, field protoreflect.FieldDescriptor, value protoreflect.Value) {
	if field.Message() != nil {
		s.appendFields(b, name+".", value.Message())
		return
	}
	text := scalarText(field, value)
	if isJobOutput := name == "stdout" || name == "stderr"; !isJobOutput {
		text = printable(text)
	} else if isTerminal(s.stdout) {
		text = escapeExcept("\n\t", text)
	}
	b.WriteString(name + " : " + text + "\n")
}

func scalarText(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.Enum() != nil {
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return string(known.Name())
		}
	}
	return value.String()
}

// fieldsOf returns a message's fields in the order of their declaration.
func fieldsOf(m protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	fields := make([]protoreflect.FieldDescriptor, m.Fields().Len())
	for i := range fields {
		fields[i] = m.Fields().Get(i)
	}
	return fields
}

func fieldsNamed(m proto.Payload, names ...protoreflect.Name) (fields []protoreflect.FieldDescriptor) {
	for _, name := range names {
		fields = append(fields, m.ProtoReflect().Descriptor().Fields().ByName(name))
	}
	return fields
}
