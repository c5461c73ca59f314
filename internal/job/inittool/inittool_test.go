package inittool

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"reflect"
	"strings"
	"syscall"
	"testing"
)

var samples = []Record{
	&Entry{Path: "/a\nb\xff", Mode: fs.ModeDir | 0o755, Size: 1 << 40, Modified: -1, Owner: "user", Group: "1000", Target: "x", Metadata: []string{"k=v", "e="}},
	&Change{Kind: Created, Name: "a/b", Entry: &Entry{Path: "/a/b"}},
	&Change{Kind: Removed, Name: "entry"},
	&Watching{},
	&Failure{Errno: syscall.ENOENT, Message: "gone"},
}

func TestRecordsSurviveTheirEncoding(t *testing.T) {
	for _, want := range samples {
		encoded := Append(nil, want)
		if got, err := ReadRecord(bytes.NewReader(encoded)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		for n := 1; n < len(encoded); n++ {
			if _, err := ReadRecord(bytes.NewReader(encoded[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("%d bytes of %+v: %v", n, want, err)
			}
		}
	}
}

func FuzzReadRecord(f *testing.F) {
	for _, r := range samples {
		f.Add(Append(nil, r))
	}
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := ReadRecord(bytes.NewReader(data))
		if err != nil {
			return
		}
		if again, err := ReadRecord(bytes.NewReader(Append(nil, record))); err != nil || !reflect.DeepEqual(again, record) {
			t.Errorf("%+v reads back as %+v, %v", record, again, err)
		}
	})
}

func TestParseSudo(t *testing.T) {
	for line, want := range map[string]sudoCommand{
		"id -u":                    {user: "root", argv: []string{"id", "-u"}},
		"-EHu www A=b env C=d":     {user: "www", keepEnv: true, env: []string{"A=b"}, argv: []string{"env", "C=d"}},
		"--user=ubuntu -n -- -odd": {user: "ubuntu", argv: []string{"-odd"}},
		"-upostgres --login":       {user: "postgres", login: true, argv: []string{}},
	} {
		if got, err := parseSudo(strings.Fields(line)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("sudo %s: got %+v, %v; want %+v", line, got, err, want)
		}
	}
	for _, line := range []string{"", "-u", "-g staff id", "-EgH id", "--background id", "A=b"} {
		if got, err := parseSudo(strings.Fields(line)); err == nil {
			t.Errorf("sudo %s is taken for %+v", line, got)
		}
	}
}
