package proto_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/proto"
)

// A vector is a frame that the original's Ruby library encoded.
type vector struct {
	Message string
	Fields  map[string]any
	Frame   string
}

func (v vector) bytes(t testing.TB) []byte {
	t.Helper()
	frame, err := hex.DecodeString(v.Frame)
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func vectors(t testing.TB) (all []vector) {
	t.Helper()
	data, err := os.ReadFile("testdata/wire.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // 64-bit values do not survive float64
	for decoder.More() {
		var v vector
		if err := decoder.Decode(&v); err != nil {
			t.Fatal(err)
		}
		all = append(all, v)
	}
	if len(all) == 0 {
		t.Fatal("no vectors")
	}
	return all
}

// fieldsOf gives a message in the vectors' notation.
func fieldsOf(m protoreflect.Message) map[string]any {
	fields := map[string]any{}
	for field, value := range m.Range {
		if !field.IsList() {
			fields[string(field.Name())] = valueOf(value)
			continue
		}
		var list []any
		for i := range value.List().Len() {
			list = append(list, valueOf(value.List().Get(i)))
		}
		fields[string(field.Name())] = list
	}
	return fields
}

func valueOf(value protoreflect.Value) any {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return fieldsOf(v)
	case bool:
		return v
	case string:
		if !utf8.ValidString(v) {
			return map[string]any{"hex": hex.EncodeToString([]byte(v))}
		}
		return v
	default:
		return json.Number(fmt.Sprint(v))
	}
}

func TestFramesOfTheOriginal(t *testing.T) {
	for i, v := range vectors(t) {
		t.Run(fmt.Sprintf("%d_%s", i+1, v.Message), func(t *testing.T) {
			frame := v.bytes(t)
			envelope, err := proto.NewReader(bytes.NewReader(frame), proto.MaxRequestSize).Read()
			if err != nil {
				t.Fatal(err)
			}
			decode := envelope.Response
			if strings.HasSuffix(v.Message, "Request") {
				decode = envelope.Request
			}
			payload, err := decode()
			if err != nil {
				t.Fatal(err)
			}
			m := payload.ProtoReflect()
			if name := string(m.Descriptor().Name()); name != v.Message || len(m.GetUnknown()) > 0 {
				t.Errorf("decoded a %s with unknown fields %x", name, m.GetUnknown())
			}
			if got := fieldsOf(m); !reflect.DeepEqual(got, v.Fields) {
				t.Errorf("fields:\n got %v\nwant %v", got, v.Fields)
			}
			if got, err := proto.AppendFrame(nil, payload); err != nil || !bytes.Equal(got, frame) {
				t.Errorf("encoding: %v\n got %x\nwant %x", err, got, frame)
			}
		})
	}
}

func TestEveryTypeHasItsMessages(t *testing.T) {
	for number := range proto.Message_Type_name {
		kind := proto.Message_Type(number)
		constructors := []func(proto.Message_Type) (proto.Payload, error){proto.NewResponse, proto.NewRequest}
		if kind == proto.Message_Error {
			constructors = constructors[:1]
		}
		for _, construct := range constructors {
			payload, err := construct(kind)
			if err != nil {
				t.Fatalf("%s: %v", kind, err)
			}
			if got, err := proto.TypeOf(payload); got != kind {
				t.Errorf("%T travels as %s (%v), want %s", payload, got, err, kind)
			}
			checkOldClientsCanRead(t, payload.ProtoReflect().Descriptor())
		}
	}
}

// checkOldClientsCanRead checks that numbers are never packed, and that no field
// added to a message of the original is required.
func checkOldClientsCanRead(t *testing.T, m protoreflect.MessageDescriptor) {
	t.Helper()
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		if field.IsPacked() || field.Number() >= 100 && field.Cardinality() == protoreflect.Required {
			t.Errorf("%s is packed, or a required addition", field.FullName())
		}
		if field.Message() != nil {
			checkOldClientsCanRead(t, field.Message())
		}
	}
}
