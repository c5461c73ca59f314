package ctl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/proto"
)

func (s *session) printJSON(value any) error { return writeJSON(s.stdout, value) }

// writeJSON writes value on one line, or indented on a terminal.
func writeJSON(w io.Writer, value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if isTerminal(w) {
		encoder.SetIndent("", "  ")
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json lets DEL, the C1 controls and bidirectional overrides through.
	var safe bytes.Buffer
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(w)
	return err
}

// A message encodes as a JSON object with the protocol's field names. Unlike
// protojson, it keeps 64-bit numbers as numbers, lists that are empty, and
// strings that are not UTF-8, whose bad bytes become U+FFFD.
type message struct{ proto.Payload }

func (m message) MarshalJSON() ([]byte, error) { return appendObject(nil, m.ProtoReflect()), nil }

func appendObject(b []byte, m protoreflect.Message) []byte {
	b = append(b, '{')
	for _, field := range fieldsOf(m.Descriptor()) {
		switch {
		case field.IsList():
			b = fmt.Appendf(b, "%q:[", field.Name())
			list := m.Get(field).List()
			for i := range list.Len() {
				b = append(appendJSONValue(b, field, list.Get(i)), ',')
			}
			b = append(bytes.TrimSuffix(b, []byte(",")), "],"...)
		case m.Has(field):
			b = fmt.Appendf(b, "%q:", field.Name())
			b = append(appendJSONValue(b, field, m.Get(field)), ',')
		}
	}
	return append(bytes.TrimSuffix(b, []byte(",")), '}')
}

func appendJSONValue(b []byte, field protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return appendObject(b, value.Message())
	case protoreflect.StringKind, protoreflect.EnumKind:
		quoted := bytes.NewBuffer(b)
		encoder := json.NewEncoder(quoted)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(scalarText(field, value)) // every string can be encoded
		return quoted.Bytes()
	default:
		return append(b, value.String()...)
	}
}
