package proto_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	protobuf "google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/warden/warden/proto"
)

const ping = "4\r\n\x08\x5b\x12\x00\r\n"

var malformed = []struct {
	name, input string
	want        error
}{
	{"nothing", "", io.EOF},
	{"no length", "\r\n", proto.ErrBadFrame},
	{"HTTP", "GET / HTTP/1.1\r\n", proto.ErrBadFrame},
	{"negative length", "-4\r\n", proto.ErrBadFrame},
	{"padded length", "0" + ping, proto.ErrBadFrame},
	{"bare LF", "4\n\x08\x5b\x12\x00\n", proto.ErrBadFrame},
	{"bare CR", "4\r\x08\x5b\x12\x00\r\n", proto.ErrBadFrame},
	{"length too short", "3\r\n\x08\x5b\x12\x00\r\n", proto.ErrBadFrame},
	{"empty envelope", "0\r\n\r\n", proto.ErrBadFrame},
	{"no payload", "2\r\n\x08\x5b\r\n", proto.ErrBadFrame},
	{"no type", "2\r\n\x12\x00\r\n", proto.ErrBadFrame},
	{"payload beyond the envelope", "4\r\n\x08\x5b\x12\x09\r\n", proto.ErrBadFrame},
	{"one byte over the limit", "16777217\r\n", proto.ErrFrameTooLarge},
	{"length beyond 64 bits", strings.Repeat("9", 30), proto.ErrFrameTooLarge},
	{"at the limit, cut off", "16777216\r\n", io.ErrUnexpectedEOF},
}

func TestMalformedFrames(t *testing.T) {
	for _, c := range malformed {
		if _, err := proto.NewReader(strings.NewReader(c.input), proto.MaxRequestSize).Read(); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
	for n := 1; n < len(ping); n++ {
		if _, err := proto.NewReader(strings.NewReader(ping[:n]), 4).Read(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("a frame cut to %d bytes: got %v, want an unexpected EOF", n, err)
		}
	}
}

func TestBadPayloadsLeaveTheStreamReadable(t *testing.T) {
	for name, c := range map[string]struct{ frame, want string }{
		"unknown type":        {"4\r\n\x08\x63\x12\x00\r\n", "unknown message type 99"},
		"Ping plus 1<<32":     {"8\r\n\x08\xdb\x80\x80\x80\x10\x12\x00\r\n", "unknown message type"},
		"Error as a request":  {"4\r\n\x08\x01\x12\x00\r\n", "unknown message type 1"},
		"required field gone": {"4\r\n\x08\x0d\x12\x00\r\n", "handle"},
		"garbage":             {"5\r\n\x08\x0d\x12\x01\xff\r\n", "invalid DestroyRequest"},
	} {
		r := proto.NewReader(strings.NewReader(c.frame+ping), proto.MaxRequestSize)
		envelope, err := r.Read()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, err := envelope.Request(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if next, err := r.Read(); next.GetType() != proto.Message_Ping {
			t.Errorf("%s: the next frame is %v, %v", name, next, err)
		}
	}
}

func TestAnnouncedLengthTakesNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := proto.NewReader(strings.NewReader("2000000000\r\nabc"), math.MaxInt32).Read()
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || taken > 1<<20 {
		t.Errorf("got %v after taking %d bytes", err, taken)
	}
}

func TestPipelinedFramesSurviveAnyChunking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var wire bytes.Buffer
		var sent []string
		for _, seed := range rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 0, 8).Draw(t, "seeds") {
			text := strings.Repeat(string(seed), rapid.IntRange(1, 1000).Draw(t, "repeats"))
			if err := proto.Write(&wire, &proto.EchoRequest{Message: &text}); err != nil {
				t.Fatal(err)
			}
			sent = append(sent, text)
		}
		chunked := rapid.SampledFrom([]func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}).Draw(t, "chunking")
		r := proto.NewReader(chunked(&wire), proto.MaxRequestSize)
		for _, want := range sent {
			envelope, err := r.Read()
			if err != nil {
				t.Fatal(err)
			}
			if got, err := envelope.Request(); err != nil || got.(*proto.EchoRequest).GetMessage() != want {
				t.Fatalf("got %v, %v; want %q", got, err, want)
			}
		}
		if _, err := r.Read(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last frame: %v", err)
		}
	})
}

// FuzzReader checks that any input ends in a known error, that the hand-written
// envelope parser agrees with protobuf's, and that what decodes also encodes.
func FuzzReader(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(v.bytes(f))
	}
	for _, c := range malformed {
		f.Add([]byte(ping + c.input))
	}
	f.Add([]byte("10\r\n\x08\x5b\x12\x00\xa2\x06\x03abc\r\n")) // with a container's id
	f.Fuzz(func(t *testing.T, input []byte) {
		r := proto.NewReader(bytes.NewReader(input), 1<<16)
		for {
			envelope, err := r.Read()
			if err != nil {
				if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, proto.ErrBadFrame) && !errors.Is(err, proto.ErrFrameTooLarge) {
					t.Fatalf("unclassified error: %v", err)
				}
				return
			}
			input = checkAgainstProtobuf(t, input, envelope)
			for _, decode := range []func() (proto.Payload, error){envelope.Request, envelope.Response} {
				if payload, err := decode(); err == nil {
					checkEncodesStably(t, payload)
				}
			}
		}
	})
}

// checkAgainstProtobuf decodes input's first frame again and returns the rest.
func checkAgainstProtobuf(t *testing.T, input []byte, got *proto.Message) []byte {
	digits, rest, _ := bytes.Cut(input, []byte("\r\n"))
	size, err := strconv.Atoi(string(digits))
	if err != nil {
		t.Fatalf("accepted the length %q", digits)
	}
	// protobuf is stricter about field numbers, and truncates a type to 32 bits.
	want := &proto.Message{}
	if protobuf.Unmarshal(rest[:size], want) == nil && got.GetType() != math.MaxInt32 {
		if got.GetType() != want.GetType() || !bytes.Equal(got.GetPayload(), want.GetPayload()) || got.GetContainerId() != want.GetContainerId() {
			t.Fatalf("got %v, but protobuf reads %v", got, want)
		}
	}
	return rest[size+2:]
}

func checkEncodesStably(t *testing.T, payload proto.Payload) {
	frame, err := proto.AppendFrame(nil, payload)
	if err != nil {
		t.Fatalf("encode %v: %v", payload, err)
	}
	envelope, err := proto.NewReader(bytes.NewReader(frame), len(frame)).Read()
	if err != nil {
		t.Fatalf("read back %x: %v", frame, err)
	}
	again := payload.ProtoReflect().New().Interface()
	if err := protobuf.Unmarshal(envelope.GetPayload(), again); err != nil || !protobuf.Equal(again, payload) {
		t.Fatalf("%v came back as %v, %v", payload, again, err)
	}
}
