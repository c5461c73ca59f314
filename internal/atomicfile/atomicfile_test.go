package atomicfile_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/internal/atomicfile"
)

// expectOnly checks that path is alone in its directory, with this content and mode.
func expectOnly(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || string(got) != content {
		t.Fatalf("read %q, %v; want %q", got, err, content)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != mode {
		t.Errorf("got %v, %v; want mode %v", info, err, mode)
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 1 {
		t.Errorf("the directory holds %v, %v", entries, err)
	}
}

func TestWriteReplacesWhatACrashLeft(t *testing.T) {
	for _, sync := range []atomicfile.Sync{atomicfile.NoSync, atomicfile.SyncFile, atomicfile.SyncAll} {
		path := filepath.Join(t.TempDir(), "record")
		err := errors.Join(
			os.WriteFile(path, []byte("old"), 0o644),
			os.WriteFile(atomicfile.Staged(path), []byte("half of a longer"), 0o600),
			atomicfile.Write(path, []byte("new"), sync))
		if err != nil {
			t.Fatal(err)
		}
		expectOnly(t, path, "new", 0o600)
	}
}

func TestWriteLeavesAnotherNameOfTheOldContentAlone(t *testing.T) {
	path, other := filepath.Join(t.TempDir(), "record"), filepath.Join(t.TempDir(), "other")
	err := errors.Join(
		os.WriteFile(other, []byte("oldest"), 0o600),
		os.Link(other, atomicfile.Staged(path)), // as a crash between the exchange and the unlink leaves it
		os.WriteFile(path, []byte("old"), 0o600),
		atomicfile.Write(path, []byte("new"), atomicfile.NoSync))
	if err != nil {
		t.Fatal(err)
	}
	expectOnly(t, path, "new", 0o600)
	expectOnly(t, other, "oldest", 0o600)
}

func TestFailedWriteKeepsTheOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	if err := atomicfile.Write(path, []byte("old"), atomicfile.NoSync); err != nil {
		t.Fatal(err)
	}
	err := atomicfile.WriteShared(path, 0o644, func(w io.Writer) error {
		_, _ = io.WriteString(w, "ne")
		return io.ErrUnexpectedEOF
	})
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	expectOnly(t, path, "old", 0o600)
}

func TestSharedWritersDoNotMix(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	var begun, ended sync.WaitGroup
	begun.Add(2)
	for _, letter := range []string{"a", "b"} {
		ended.Go(func() {
			err := atomicfile.WriteShared(path, 0o644, func(w io.Writer) error {
				_, first := io.WriteString(w, letter)
				begun.Done()
				begun.Wait()
				_, second := io.WriteString(w, letter)
				return errors.Join(first, second)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	ended.Wait()
	got, _ := os.ReadFile(path)
	expectOnly(t, path, strings.Repeat(string(got[:1]), 2), 0o644)
}
