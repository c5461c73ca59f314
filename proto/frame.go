package proto

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/frame"
)

// MaxRequestSize is the largest envelope that a server accepts. Replies can be
// larger: a Link carries all of a job's output.
const MaxRequestSize = 16 << 20

// Errors of [Reader.Read]. After either, the stream's position is lost.
var (
	ErrBadFrame      = errors.New("bad frame")
	ErrFrameTooLarge = errors.New("frame too large")
)

// AppendFrame appends the frame of a request or response to b: the envelope's
// length in decimal, CRLF, the envelope, CRLF.
func AppendFrame(b []byte, p Payload) ([]byte, error) {
	t, err := TypeOf(p)
	if err != nil {
		return nil, err
	}
	if b, err = frame.Append(b, int32(t), "", p); err != nil {
		return nil, fmt.Errorf("encode %s: %w", t, err)
	}
	return b, nil
}

// Write writes the frame of a request or response in one call to w.
func Write(w io.Writer, p Payload) error {
	b, err := AppendFrame(nil, p)
	if err != nil {
		return err
	}
	_, err = w.Write(b)
	return err
}

const (
	firstBuffer = 4 << 10
	// Between frames a Reader keeps a buffer of up to keptBuffer bytes. A larger
	// one, up to sharedBuffer, goes to a pool, so that idle connections stay small
	// and a stream of large frames does not allocate for each.
	keptBuffer   = 16 << 10
	sharedBuffer = 1 << 20
)

var sharedBuffers sync.Pool // of *[]byte

// A Reader reads frames. Its buffer grows as bytes arrive, so a peer cannot make
// it allocate by announcing a large frame.
type Reader struct {
	src     *bufio.Reader
	maxSize int
	buf     []byte
}

// NewReader returns a Reader that refuses envelopes over maxSize bytes.
func NewReader(r io.Reader, maxSize int) *Reader {
	return &Reader{src: bufio.NewReader(r), maxSize: maxSize}
}

// Read returns the next envelope, whose payload is valid until the next Read.
// It returns io.EOF between frames and io.ErrUnexpectedEOF within one.
func (r *Reader) Read() (*Message, error) {
	if large := r.buf; cap(large) > keptBuffer {
		if cap(large) <= sharedBuffer {
			sharedBuffers.Put(&large)
		}
		r.buf = nil
	}
	if _, err := r.src.Peek(1); err != nil {
		return nil, err
	}
	envelope, err := r.readEnvelope()
	if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	return parseEnvelope(envelope)
}

func (r *Reader) readEnvelope() ([]byte, error) {
	size, err := r.readLength()
	if err != nil {
		return nil, err
	}
	if size > keptBuffer {
		if shared, ok := sharedBuffers.Get().(*[]byte); ok {
			r.buf = *shared
		}
	}
	r.buf = r.buf[:0]
	for len(r.buf) < size {
		have := len(r.buf)
		r.buf = slices.Grow(r.buf, min(size-have, max(have, firstBuffer)))
		r.buf = r.buf[:min(size, cap(r.buf))]
		if _, err := io.ReadFull(r.src, r.buf[have:]); err != nil {
			return nil, err
		}
	}
	return r.buf, r.expectCRLF("the envelope")
}

func (r *Reader) readLength() (int, error) {
	size := 0
	for digits := 0; ; digits++ {
		next, err := r.src.Peek(1)
		switch {
		case err != nil:
			return 0, err
		case next[0] == '\r' && digits > 0:
			return size, r.expectCRLF("the length")
		case next[0] < '0' || next[0] > '9':
			return 0, fmt.Errorf("%w: want a decimal length and CRLF, got %q", ErrBadFrame, next)
		case size == 0 && digits > 0:
			return 0, fmt.Errorf("%w: the length is padded with zeros", ErrBadFrame)
		}
		digit := int(next[0] - '0')
		if size > r.maxSize/10 || size*10 > r.maxSize-digit {
			return 0, fmt.Errorf("%w: the limit is %d bytes", ErrFrameTooLarge, r.maxSize)
		}
		size = size*10 + digit
		_, _ = r.src.Discard(1) // cannot fail after Peek
	}
}

func (r *Reader) expectCRLF(after string) error {
	for _, want := range []byte(frame.Tail) {
		got, err := r.src.ReadByte()
		if err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("%w: no CRLF after %s", ErrBadFrame, after)
		}
	}
	return nil
}

// parseEnvelope is Unmarshal without the copy of the payload, which a stream
// of job output would pay for every byte.
func parseEnvelope(b []byte) (*Message, error) {
	m := &Message{}
	for len(b) > 0 {
		number, kind, length := protowire.ConsumeField(b)
		if length < 0 {
			return nil, fmt.Errorf("%w: envelope: %w", ErrBadFrame, protowire.ParseError(length))
		}
		_, _, tagLength := protowire.ConsumeTag(b)
		switch value := b[tagLength:length]; {
		case number == frame.TypeField && kind == protowire.VarintType:
			t, _ := protowire.ConsumeVarint(value)
			m.Type = Message_Type(min(t, math.MaxInt32)).Enum()
		case number == frame.PayloadField && kind == protowire.BytesType:
			m.Payload, _ = protowire.ConsumeBytes(value)
		case number == frame.ContainerIDField && kind == protowire.BytesType:
			id, _ := protowire.ConsumeString(value)
			m.ContainerId = &id
		}
		b = b[length:]
	}
	if m.Type == nil || m.Payload == nil {
		return nil, fmt.Errorf("%w: the envelope needs a type and a payload", ErrBadFrame)
	}
	return m, nil
}
