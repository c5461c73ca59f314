// Package frame writes what surrounds a payload on the wire, for senders that
// stream the payload itself.
package frame

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// The envelope's field numbers.
const (
	TypeField        protowire.Number = 1
	PayloadField     protowire.Number = 2
	ContainerIDField protowire.Number = 100
)

// Tail follows the payload.
const Tail = "\r\n"

// Append appends a whole frame. An empty containerID is left out.
func Append(b []byte, messageType int32, containerID string, payload proto.Message) ([]byte, error) {
	b = appendHead(b, messageType, containerID, proto.Size(payload))
	b, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(b, payload)
	if err != nil {
		return nil, err
	}
	return append(b, Tail...), nil
}

// AppendHead appends all of a frame that precedes a payload of the given size.
func AppendHead(b []byte, messageType int32, payloadSize int) []byte {
	return appendHead(b, messageType, "", payloadSize)
}

// EnvelopeSize returns the length that a frame announces.
func EnvelopeSize(messageType int32, containerID string, payloadSize int) int {
	size := protowire.SizeTag(TypeField) + protowire.SizeVarint(uint64(messageType)) +
		protowire.SizeTag(PayloadField) + protowire.SizeBytes(payloadSize)
	if containerID != "" {
		size += protowire.SizeTag(ContainerIDField) + protowire.SizeBytes(len(containerID))
	}
	return size
}

func appendHead(b []byte, messageType int32, containerID string, payloadSize int) []byte {
	b = append(strconv.AppendInt(b, int64(EnvelopeSize(messageType, containerID, payloadSize)), 10), Tail...)
	b = protowire.AppendTag(b, TypeField, protowire.VarintType)
	b = protowire.AppendVarint(b, uint64(messageType))
	if containerID != "" {
		b = protowire.AppendTag(b, ContainerIDField, protowire.BytesType)
		b = protowire.AppendString(b, containerID)
	}
	b = protowire.AppendTag(b, PayloadField, protowire.BytesType)
	return protowire.AppendVarint(b, uint64(payloadSize))
}
