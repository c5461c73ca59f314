package client

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// The fields that carry the data of a stream.
const (
	streamData    protowire.Number = 2
	attachStdout  protowire.Number = 1
	attachStderr  protowire.Number = 2
	getFilesData  protowire.Number = 1
	saveImageData protowire.Number = 1
)

// A bulk holds the data fields of a frame, indexed by field number. They point
// into the read buffer and are valid until the next frame is read. Decoding would
// copy them, and a fast stream would spend its time collecting that garbage.
type bulk [requests.MaxDataField + 1][]byte

// cutBulk takes the bulk fields out of an envelope's payload.
func cutBulk(envelope *proto.Message) (data bulk) {
	wanted := requests.Of(envelope.GetType()).DataFields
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
