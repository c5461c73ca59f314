package joblog

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/internal/sockpath"
)

// writes is a stream that arrives in these pieces, and then calls end.
type writes struct {
	pieces []string
	end    func(context.Context) error
}

func (w writes) Length() (uint64, error) { return uint64(len(strings.Join(w.pieces, ""))), nil }

func (w writes) Follow(ctx context.Context, from uint64, emit func(uint64, []byte) error) error {
	var offset uint64
	for _, piece := range w.pieces {
		if skip := max(from, offset) - offset; skip < uint64(len(piece)) {
			if err := emit(offset+skip, []byte(piece[skip:])); err != nil {
				return err
			}
		}
		offset += uint64(len(piece))
	}
	if w.end == nil {
		return nil
	}
	return w.end(ctx)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// logged forwards each source in turn with one bookmark, as successive servers do.
func logged(t *testing.T, tag string, sources ...writes) (messages []string) {
	dir := t.TempDir()
	daemon := must(net.ListenPacket("unixgram", filepath.Join(dir, "log")))
	defer func() { _ = daemon.Close() }()
	s := Syslog{Socket: daemon.LocalAddr().String(), Tag: tag, Priority: UserInfo, Bookmark: must(os.Create(filepath.Join(dir, "mark")))}
	go func() {
		for _, source := range sources {
			_ = s.Forward(t.Context(), source)
		}
		must(must(net.Dial("unixgram", s.Socket)).Write([]byte("end")))
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, _, err := daemon.ReadFrom(buffer)
		_, message, found := strings.Cut(string(buffer[:n]), " warden.")
		if err != nil || !found {
			return messages
		}
		messages = append(messages, message)
	}
}

func TestSyslogLines(t *testing.T) {
	long := strings.Repeat("x", maxLine-1)
	got := logged(t, "a\nb", writes{pieces: []string{"one\r\ntw", "o\n\n\x1b[2J\x00\n", long + "é!\n", "last"}})
	want := []string{"one", "two", "", "#033[2J#000", long, "é!", "last"}
	for i := range want {
		want[i] = "a#012b: " + want[i]
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %.40q, want %.40q", got, want)
	}
}

func TestSyslogResumesAtTheUnfinishedLine(t *testing.T) {
	cutShort := writes{[]string{"one\ntw"}, func(context.Context) error { return errors.New("drained") }}
	whole := writes{pieces: []string{"one\ntwo\nthree"}}
	if got := logged(t, "t", cutShort, whole, whole); !slices.Equal(got, []string{"t: one", "t: two", "t: three"}) {
		t.Errorf("got %q", got)
	}
}

func TestSocketBoundsReadersAndForgetsThoseWhoLeft(t *testing.T) {
	silent := writes{end: func(ctx context.Context) error { <-ctx.Done(); return nil }}
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "stdout.sock")
	defer must(Listen(t.Context(), path, silent)).Close()
	var readers []net.Conn
	served := func() bool {
		conn := must(sockpath.Dial("unix", path))
		t.Cleanup(func() { _ = conn.Close() })
		readers = append(readers, conn)
		_, err := io.ReadFull(conn, make([]byte, 4))
		return err == nil
	}
	for i := range maxReaders + 1 {
		if got := served(); got != (i < maxReaders) {
			t.Fatalf("reader %d served: %v", i, got)
		}
	}
	if _ = readers[0].Close(); !served() {
		t.Error("the place of a reader who left stays taken")
	}
}
