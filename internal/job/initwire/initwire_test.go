package initwire

import (
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Containers that run today speak these bytes, so they must never change. A bar
// marks where an older peer's message ends.
var vectors = []struct {
	message Message
	packet  string
}{
	{&Hello{Supported: Base | Processes, Required: Base, Filter: []byte{7, 8}}, "01 06 02 020708"},
	{&Spawn{Launch{Job: 300, Spool: Tail, OutputLimit: 5, Rlimits: Rlimits{1, 14: 2}, UID: 9}, true, "C"},
		"02 ac02 01 05 010000000000000000000000000002 09 01 0143"},
	{&Exec{Launch{Job: 1, Spool: Flow}, 2, true, false, 24, 80, 100, 8, 9, 10, Service{15, RestartAlways, 1, 2, 3, 4, 5, 6, 7, 80, [4]uint8{10, 0, 0, 2}, 9}},
		"03 01 02 00 000000000000000000000000000000 00 02 01 00 18 50 64 | 08 09 0a 0f 02 01 02 03 04 05 06 07 50 0a000002 09"},
	{&Watch{1, Offsets{2, 3}}, "04 01 02 03"},
	{&Ack{1, Offsets{2, 3}}, "05 01 02 03"},
	{&Release{[]uint32{4, 5}}, "06 02 04 05"},
	{&Input{Call{1, 2}, true}, "07 01 02 01"},
	{&Resize{Call{1, 2}, 3, 4}, "08 01 02 03 04"},
	{&Signal{Call{1, 2}, 15, true}, "09 01 02 0f 01"},
	{&Stop{Call{1, 2}, true}, "0a 01 02 01"},
	{&Readers{1, true}, "0b 01 01"},
	{&Welcome{Base, Base, Rlimits{1}, 22}, "40 02 02 010000000000000000000000000000 16"},
	{&Running{1}, "41 01"},
	{&CaughtUp{}, "42"},
	{&Started{1, StepExec, 2, 7}, "43 01 0a 02 | 07"},
	{&Output{1}, "44 01"},
	{&Exited{1, 2, 9, true, false, 28}, "45 01 02 09 01 00 1c"},
	{&Done{1, 32}, "46 01 20"},
	{&Status{1, StateRestarting, HealthHealthy, 3, 4, 5, 9, true, false}, "47 01 01 02 03 04 05 09 01 00"},
}

func TestVectors(t *testing.T) {
	for _, v := range vectors {
		packet := Encode(v.message)
		original, added, _ := strings.Cut(strings.ReplaceAll(v.packet, " ", ""), "|")
		if got, want := hex.EncodeToString(packet), original+added; got != want {
			t.Errorf("%T encodes to %s, want %s", v.message, got, want)
		}
		if got, err := Decode(append(packet, "later fields"...)); !reflect.DeepEqual(got, v.message) {
			t.Errorf("%T decodes to %+v, %v", v.message, got, err)
		}
		if _, err := Decode(packet[:len(original)/2]); err != nil {
			t.Errorf("%T from an older peer: %v", v.message, err)
		}
		for cut := range len(original) / 2 {
			if _, err := Decode(packet[:cut]); !errors.Is(err, ErrMalformed) {
				t.Errorf("%T cut to %d bytes: %v", v.message, cut, err)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors {
		f.Add(Encode(v.message))
	}
	f.Add([]byte("\x06\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")) // a list of 2^64-1
	f.Fuzz(func(t *testing.T, packet []byte) {
		m, err := Decode(packet)
		if err != nil {
			return
		}
		if again, err := Decode(Encode(m)); !reflect.DeepEqual(again, m) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}

// While init writes at the end of a ring, every byte from Oldest on is safe.
func TestWriteNeverTouchesKeptBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spool := rapid.SampledFrom([]Spool{Keep, Tail, Flow}).Draw(t, "spool")
		length := rapid.Uint64Range(1, 1<<50).Draw(t, "length")
		kept := rapid.Uint64Range(spool.Oldest(length), length-1).Draw(t, "kept")
		at, _ := spool.Locate(kept, 1)
		if start, n := spool.Locate(length, MaxWrite); n < 1 || start <= at && at < start+int64(n) {
			t.Fatalf("a write of %d at %d covers %d", n, start, at)
		}
		if length-spool.Oldest(length) < min(length, 1<<20) {
			t.Fatalf("less than a MiB is kept")
		}
	})
}

func TestFlowKeepsWhatWasNotAcknowledged(t *testing.T) {
	const taken = 1 << 30
	if oldest := Flow.Oldest(taken + Window + MaxBacklog); oldest > taken-1<<20 {
		t.Errorf("the oldest byte is %d, with %d taken", oldest, taken)
	}
}
