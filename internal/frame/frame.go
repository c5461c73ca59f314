// Package frame writes what surrounds a payload on the wire, for senders that
// stream the payload itself.
package frame

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// The envelope's field numbers.
const (
	TypeField    protowire.Number = 1
	PayloadField protowire.Number = 2
)

// Tail follows the payload.
const Tail = "\r\n"

// AppendHead appends all of a frame that precedes a payload of the given size.
func AppendHead(b []byte, messageType int32, payloadSize int) []byte {
	envelopeSize := protowire.SizeTag(TypeField) + protowire.SizeVarint(uint64(messageType)) +
		protowire.SizeTag(PayloadField) + protowire.SizeBytes(payloadSize)
	b = append(strconv.AppendInt(b, int64(envelopeSize), 10), Tail...)
	b = protowire.AppendTag(b, TypeField, protowire.VarintType)
	b = protowire.AppendVarint(b, uint64(messageType))
	b = protowire.AppendTag(b, PayloadField, protowire.BytesType)
	return protowire.AppendVarint(b, uint64(payloadSize))
}
