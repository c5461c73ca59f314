package ctl

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/proto"
)

func TestParseSince(t *testing.T) {
	now := time.Unix(86400, 0).In(time.FixedZone("east", 3600))
	for text, want := range map[string]time.Duration{
		"10m": 23*time.Hour + 50*time.Minute, "1700000000.5": 1700000000*time.Second + time.Second/2, "0": 0,
		"1970-01-01T02:00:00.25Z": 2*time.Hour + time.Second/4, "1970-01-01T02:00:00": time.Hour, "1970-01-02": 23 * time.Hour,
		"9999-01-01": math.MaxInt64,
	} {
		if got, err := parseSince(text, now); got != int64(want) || err != nil {
			t.Errorf("%s: %v, %v", text, time.Duration(got), err)
		}
	}
	for _, text := range []string{"", "-5m", "-5", "yesterday", "2026-13-01"} {
		if _, err := parseSince(text, now); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestLogPrinterKeepsLinesApart(t *testing.T) {
	frame := &proto.LogsResponse{Chunks: []*proto.LogsResponse_Chunk{
		{Data: []byte("a\nbe")},
		{Data: []byte("\x1berror\n"), Stderr: new(true)},
		{Data: []byte("gun\ncut off"), Continues: new(true)},
		{Data: []byte("next run")},
	}}
	for merged, want := range map[bool][2]string{
		false: {"a\nbegun\ncut off\nnext run", "\x1berror\n"},
		true:  {"a\n\\x1berror\nbegun\ncut off\nnext run\n", ""},
	} {
		var stdout, stderr strings.Builder
		p := (&logOutput{session: &session{stdout: &stdout, stderr: &stderr}, merged: merged}).printer("web")
		if p.print(frame) != nil || p.flush() != nil || [2]string{stdout.String(), stderr.String()} != want {
			t.Errorf("merged %v: %q and %q", merged, &stdout, &stderr)
		}
	}
}
