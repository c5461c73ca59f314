package client

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/proto"
)

// The fields that carry the data of a stream.
const (
	streamData   protowire.Number = 2
	attachStdout protowire.Number = 1
	attachStderr protowire.Number = 2
	getFilesData protowire.Number = 1
)

var bulkFields = map[proto.Message_Type][]protowire.Number{
	proto.Message_Stream:   {streamData},
	proto.Message_Attach:   {attachStdout, attachStderr},
	proto.Message_GetFiles: {getFilesData},
}

// A bulk holds those fields of a frame by number, until the next frame is read.
// Decoding would copy them, and a stream's time would go to collecting garbage.
type bulk [3][]byte

// cutBulk takes the bulk fields out of an envelope's payload.
func cutBulk(envelope *proto.Message) (data bulk) {
	wanted := bulkFields[envelope.GetType()]
	if wanted == nil {
		return data
	}
	var rest []byte
	for b := envelope.Payload; len(b) > 0; {
		number, kind, length := protowire.ConsumeField(b)
		if length < 0 {
			return bulk{} // decoding says what is wrong
		}
		if kind == protowire.BytesType && slices.Contains(wanted, number) {
			_, _, tagLength := protowire.ConsumeTag(b)
			data[number], _ = protowire.ConsumeBytes(b[tagLength:])
		} else {
			rest = append(rest, b[:length]...)
		}
		b = b[length:]
	}
	envelope.Payload = rest
	return data
}
