package server

import (
	"io"
	"net"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/frame"
	"github.com/warden/warden/proto"
)

const (
	// writeChunk bounds the memory that a reply takes while its client dawdles.
	writeChunk = 128 << 10
	keptBuffer = 8 << 10
)

// A bulkField is a string field whose content stays in a file until it is sent.
type bulkField struct {
	number  protowire.Number
	content *io.SectionReader
}

func (c *connection) write(p proto.Payload) error { return c.writeWith(p, nil) }

// writeWith sends p with more fields after its own. A small frame takes one write.
func (c *connection) writeWith(p proto.Payload, fields []bulkField) error {
	extra := 0
	for _, f := range fields {
		extra += fieldSize(f.number, int(f.content.Size()))
	}
	// A reply is held until its client reads it.
	if size := protobuf.Size(p) + min(extra, 2*writeChunk); size > keptBuffer {
		if err := c.account.charge(c.open, size); err != nil {
			c.hangUp()
			return err
		}
		defer c.account.refund(size)
	}
	b, err := c.beginFrame(p, extra)
	if err != nil {
		return c.write(c.errorResponse(err))
	}
	for _, f := range fields {
		b = appendFieldHead(b, f.number, int(f.content.Size()))
		for left := int(f.content.Size()); left > 0; {
			n := min(left, writeChunk)
			b = slices.Grow(b, n)[:len(b)+n]
			if _, err := io.ReadFull(f.content, b[len(b)-n:]); err != nil {
				c.writeFailed(err)
				return err
			}
			if left -= n; len(b) >= writeChunk {
				if err := c.flush(b); err != nil {
					return err
				}
				b = b[:0]
			}
		}
	}
	if b = append(b, frame.Tail...); cap(b) <= keptBuffer {
		c.buffer = b
	}
	return c.flush(b)
}

// writeAround sends p with one more field, whose content is not copied.
func (c *connection) writeAround(p proto.Payload, number protowire.Number, content []byte) error {
	head, err := c.beginFrame(p, fieldSize(number, len(content)))
	if err != nil {
		return err
	}
	return c.flush(appendFieldHead(head, number, len(content)), content, []byte(frame.Tail))
}

func (c *connection) beginFrame(p proto.Payload, extra int) ([]byte, error) {
	t, err := proto.TypeOf(p)
	if err != nil {
		return nil, err
	}
	if c.restricted() {
		p = c.client().Present(p)
	}
	head := frame.AppendHead(c.buffer[:0], int32(t), protobuf.Size(p)+extra)
	return protobuf.MarshalOptions{UseCachedSize: true}.MarshalAppend(head, p)
}

func (c *connection) flush(parts ...[]byte) error {
	if c.server.draining.Err() != nil {
		c.limitWrites()
	}
	_, err := (*net.Buffers)(&parts).WriteTo(c.conn)
	if err != nil {
		c.writeFailed(err)
	}
	return err
}

func fieldSize(number protowire.Number, size int) int {
	return protowire.SizeTag(number) + protowire.SizeBytes(size)
}

func appendFieldHead(b []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}
