package ctl

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/warden/warden/proto"
)

var anyText = rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "010": 10, "4096": 4096, "5b": 5, "256M": 256 << 20, "256mb": 256 << 20, "1.5GiB": 3 << 29, "2 Gi": 2 << 30,
		"0.0001K": 1, "9223372036854771713": 9223372036854771713, "18446744073709551615": math.MaxUint64,
	} {
		if got, err := parseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "M", ".", "-1", "1.5", "1.2.3M", "1X", "1MM", "1e9", "0x10", "16E", "18446744073709551616"} {
		if got, err := parseSize(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestFormattedSizesReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Uint64Max(15<<60).Draw(t, "size")
		got, err := parseSize(formatSize(size))
		if err != nil || math.Abs(float64(got)-float64(size)) > float64(size)/19 {
			t.Fatalf("%s reads as %d, %v", formatSize(size), got, err)
		}
	})
}

func TestFormatAge(t *testing.T) {
	for d, want := range map[time.Duration]string{-time.Hour: "0s", 59 * time.Second: "59s", time.Minute: "1m", 47 * time.Hour: "47h", 72 * time.Hour: "3d"} {
		if got := formatAge(d); got != want {
			t.Errorf("%v: got %s, want %s", d, got, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := printable("größe \"a\\b\" \x1b\n\xff\u202e"), `größe "a\b" \x1b\n\xff\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		got := printable(anyText.Draw(t, "text"))
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return unicode.In(r, unicode.C, unicode.Zl, unicode.Zp) }) || printable(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}

func TestJSONKeepsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := anyText.Draw(t, "text")
		var out strings.Builder
		if err := (&session{stdout: &out, json: true}).printResponse(&proto.ListResponse{Handles: []string{text, text}}); err != nil {
			t.Fatal(err)
		}
		var got struct{ Handles []string }
		valid := string([]rune(text))
		if err := json.Unmarshal([]byte(out.String()), &got); err != nil || !slices.Equal(got.Handles, []string{valid, valid}) {
			t.Fatalf("%s gave %q, %v", &out, got.Handles, err)
		}
		if line := strings.TrimSuffix(out.String(), "\n"); printable(line) != line {
			t.Fatalf("printed %q", line)
		}
	})
}

func TestSplitWords(t *testing.T) {
	for line, want := range map[string][]string{
		" \t":                    nil,
		`a "" 'b c'd\ e`:         {"a", "", "b cd e"},
		`"a\n\"\$" '\' $HOME a\`: {`a\n"$`, `\`, "$HOME", `a\`},
		"a#b '#' # it's ignored": {"a#b", "#"},
	} {
		if got, err := splitWords(line); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v; want %q", line, got, err, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(anyText).Draw(t, "words")
		var line string
		for _, word := range want {
			line += " " + quoteWord(word)
		}
		if got, err := splitWords(line); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q gave %q, %v", line, got, err)
		}
	})
}
