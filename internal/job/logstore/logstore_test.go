package logstore

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type memory struct{ data []byte }

func (m *memory) WriteAt(p []byte, at int64) (int, error) {
	m.data = append(m.data, make([]byte, max(0, int(at)+len(p)-len(m.data)))...)
	return copy(m.data[at:], p), nil
}

func (m *memory) ReadAt(p []byte, at int64) (int, error) {
	return bytes.NewReader(m.data).ReadAt(p, at)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newWriter(file *memory) *Writer {
	return &Writer{File: file, Position: must(NewReader(file)).Next()}
}

func write(w *Writer, text string, stderr bool, time int64) {
	must(0, w.Append(append(make([]byte, HeaderSize), text...), stderr, time))
}

// read returns what is new, with standard error in upper case.
func read(r *Reader) (text string, missed bool) {
	var all strings.Builder
	must(0, r.Read(func(records []Record, gap bool) error {
		missed = missed || gap
		for _, record := range records {
			if record.Stderr {
				record.Data = bytes.ToUpper(record.Data)
			}
			all.Write(record.Data)
		}
		return nil
	}))
	return all.String(), missed
}

func TestReadersGetAllInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := &memory{}
		w, follower := newWriter(file), must(NewReader(file))
		var want, followed string
		for range rapid.IntRange(1, 12).Draw(t, "writes") {
			text := strings.Repeat(rapid.StringMatching("[a-c\n]{1,4}").Draw(t, "text"), rapid.IntRange(1, blockSize).Draw(t, "times"))
			stderr := rapid.Bool().Draw(t, "stderr")
			if write(w, text, stderr, 1); stderr {
				text = strings.ToUpper(text)
			}
			want += text
			switch rapid.IntRange(0, 3).Draw(t, "then") {
			case 0:
				w = newWriter(file)
			case 1:
				position := follower.Position()
				follower = must(NewReader(file))
				follower.Resume(position)
			case 2:
				continue
			}
			more, missed := read(follower)
			if followed += more; followed != want || missed {
				t.Fatalf("the follower has %d bytes of %d; missed: %v", len(followed), len(want), missed)
			}
		}
		if got, _ := read(must(NewReader(file))); got != want {
			t.Fatalf("a new reader has %d bytes of %d", len(got), len(want))
		}
	})
}

func TestTailIsTheLastLinesHoweverTheyWereWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := &memory{}
		w := newWriter(file)
		var all string
		for _, piece := range rapid.SliceOfN(rapid.StringMatching("[ab\n]{1,6}"), 0, 10).Draw(t, "pieces") {
			piece = strings.ReplaceAll(piece, "b", strings.Repeat("b", blockSize/2))
			write(w, piece, false, 1)
			all += piece
		}
		lines := strings.SplitAfter(all, "\n")
		if lines[len(lines)-1] == "" {
			lines = lines[:len(lines)-1]
		}
		n := rapid.IntRange(0, 12).Draw(t, "n")
		r := must(NewReader(file))
		must(0, r.Tail(uint64(n)))
		if got, missed := read(r); got != strings.Join(lines[max(0, len(lines)-n):], "") || missed {
			t.Fatalf("got %d bytes; missed: %v", len(got), missed)
		}
	})
}

func TestSinceTakesWholeLines(t *testing.T) {
	file := &memory{}
	w := newWriter(file)
	write(w, "old\nbegun ", false, 1)
	write(w, "error\n", true, 2)
	write(w, "early\nnew\n", false, 3)
	r := must(NewReader(file))
	r.Since(2)
	if got, _ := read(r); got != "ERROR\nnew\n" {
		t.Errorf("got %q", got)
	}
}

func TestOldestOutputMakesRoom(t *testing.T) {
	file := &memory{}
	w, slow := newWriter(file), must(NewReader(file))
	line := func(i int) string { return fmt.Sprintf("%0999d\n", i) }
	write(w, line(0), false, 1)
	read(slow)
	const last = 5 * Size / 2 / 1000
	for i := 1; i <= last; i++ {
		write(w, line(i), false, 1)
	}
	if len(file.data) > Size {
		t.Errorf("the file has %d bytes", len(file.data))
	}
	for r, wantMissed := range map[*Reader]bool{slow: true, must(NewReader(file)): false} {
		got, missed := read(r)
		var want strings.Builder
		for i := last + 1 - len(got)/1000; i <= last; i++ {
			want.WriteString(line(i))
		}
		if got != want.String() || len(got) < Size*9/10 || missed != wantMissed {
			t.Errorf("%d bytes that begin with %.20q; missed: %v", len(got), got, missed)
		}
	}
}

func TestLogGoesOnAfterATornWrite(t *testing.T) {
	file := &memory{}
	w := newWriter(file)
	write(w, "whole\n", false, 1)
	write(w, "torn\n", false, 2)
	file.data = file.data[:len(file.data)-2]
	write(newWriter(file), "later\n", false, 3)
	if got, _ := read(must(NewReader(file))); got != "whole\nlater\n" {
		t.Errorf("got %q", got)
	}
}

type fullDisk struct{}

func (fullDisk) WriteAt([]byte, int64) (int, error) { return 0, io.ErrShortWrite }

func TestLogGoesOnAfterAFullDisk(t *testing.T) {
	file := &memory{}
	w := newWriter(file)
	write(w, "before\n", false, 1)
	w.File = fullDisk{}
	if w.Append(make([]byte, HeaderSize+10), false, 2) == nil {
		t.Error("no error")
	}
	w.File = file
	write(w, "after\n", false, 3)
	if got, _ := read(must(NewReader(file))); got != "before\nafter\n" {
		t.Errorf("got %q", got)
	}
}
