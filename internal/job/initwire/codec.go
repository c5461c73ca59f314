package initwire

import (
	"encoding/binary"
	"errors"
)

// Errors of [Decode].
var (
	ErrMalformed   = errors.New("malformed message")
	ErrUnknownKind = errors.New("unknown kind of message")
)

// A Message is one packet: its kind, then its fields as varints and
// length-prefixed strings.
type Message interface {
	kind() kind
	// fields names each field in order, for both encoding and decoding.
	fields(c *codec)
}

// Encode returns the packet for m.
func Encode(m Message) []byte {
	c := codec{buf: append(make([]byte, 0, 32), byte(m.kind()))}
	m.fields(&c)
	return c.buf
}

// Decode parses a packet, which it does not retain. Bytes after the fields that
// it knows are ignored.
func Decode(packet []byte) (Message, error) {
	if len(packet) == 0 || len(packet) > MaxMessage {
		return nil, ErrMalformed
	}
	m := kind(packet[0]).blank()
	if m == nil {
		return nil, ErrUnknownKind
	}
	c := codec{buf: packet[1:], decoding: true}
	if m.fields(&c); c.failed {
		return nil, ErrMalformed
	}
	return m, nil
}

// A codec appends fields to buf or, when decoding, consumes them from it.
type codec struct {
	buf              []byte
	decoding, failed bool
}

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

func number[T unsigned](c *codec, field *T) {
	if !c.decoding {
		c.buf = binary.AppendUvarint(c.buf, uint64(*field))
		return
	}
	value, size := binary.Uvarint(c.buf)
	if size <= 0 || uint64(T(value)) != value {
		c.failed = true
		return
	}
	*field, c.buf = T(value), c.buf[size:]
}

// addedNumber codes a number that was added to the end of a message later. It
// is zero when an older peer has left it out.
func addedNumber[T unsigned](c *codec, field *T) {
	if !c.decoding || len(c.buf) > 0 {
		number(c, field)
	}
}

func numbers[T unsigned](c *codec, fields []T) {
	for i := range fields {
		number(c, &fields[i])
	}
}

func flag(c *codec, field *bool) {
	var bit uint8
	if *field {
		bit = 1
	}
	if number(c, &bit); c.decoding {
		*field = bit != 0
	}
}

// length codes a count of elements, each of which takes at least a byte.
func length(c *codec, n int) int {
	count := uint64(n)
	if number(c, &count); c.decoding && count > uint64(len(c.buf)) {
		c.failed = true
		return 0
	}
	return int(count)
}

func text[T string | []byte](c *codec, field *T) {
	n := length(c, len(*field))
	if !c.decoding {
		c.buf = append(c.buf, *field...)
		return
	}
	*field, c.buf = T(string(c.buf[:n])), c.buf[n:]
}

func list[T unsigned](c *codec, field *[]T) {
	if n := length(c, len(*field)); c.decoding {
		*field = make([]T, n)
	}
	numbers(c, *field)
}
