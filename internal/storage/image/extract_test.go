package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// tarOf gives each file its name for content.
func tarOf(headers ...tar.Header) []byte {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, h := range headers {
		if h.Typeflag == tar.TypeReg {
			h.Size = int64(len(h.Name))
		}
		if err := w.WriteHeader(&h); err != nil {
			panic(err)
		}
		_, _ = w.Write([]byte(h.Name)[:h.Size])
	}
	_ = w.Close()
	return stream.Bytes()
}

func files(names ...string) []byte {
	var headers []tar.Header
	for _, name := range names {
		headers = append(headers, tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644})
	}
	return tarOf(headers...)
}

func extractInto(dir string, layer []byte) error {
	root := must(os.Open(dir))
	defer root.Close()
	_, err := extract(context.Background(), bytes.NewReader(layer), root)
	return err
}

// listing names everything under dir but directories.
func listing(dir string) string {
	var names []string
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			names = append(names, strings.TrimPrefix(path, dir+"/"))
		}
		return nil
	})
	return strings.Join(names, " ")
}

func TestExtractKeepsWhatALayerSays(t *testing.T) {
	dir := t.TempDir()
	err := extractInto(dir, tarOf(
		tar.Header{Typeflag: tar.TypeDir, Name: "usr/lib/", Mode: 0o1750, Uid: 33, Gid: 44},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "lib", Linkname: "/usr/lib", Uid: 5},
		tar.Header{Typeflag: tar.TypeReg, Name: "lib/prog", Mode: 0o4755, Uid: 7, Gid: 1 << 20,
			PAXRecords: map[string]string{"SCHILY.xattr.user.a": "b", "SCHILY.xattr.trusted.overlay.redirect": "/etc"}},
		tar.Header{Typeflag: tar.TypeLink, Name: "same", Linkname: "usr/lib/prog"},
		tar.Header{Typeflag: tar.TypeFifo, Name: "pipe", Mode: 0o600},
		tar.Header{Typeflag: tar.TypeBlock, Name: "disk", Devmajor: 8},
		tar.Header{Typeflag: tar.TypeLink, Name: "same-disk", Linkname: "disk"},
		tar.Header{Typeflag: tar.TypeLink, Name: "same", Linkname: "same"},
	))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := listing(dir), "lib pipe same usr/lib/prog"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for name, want := range map[string]string{"usr": "40755 0:0", "usr/lib": "41750 33:44", "lib": "120777 5:0", "same": "104755 7:65534", "pipe": "10600 0:0"} {
		var stat syscall.Stat_t
		err := syscall.Lstat(filepath.Join(dir, name), &stat)
		if got := fmt.Sprintf("%o %d:%d", stat.Mode, stat.Uid, stat.Gid); err != nil || got != want {
			t.Errorf("%s is %s (%v), want %s", name, got, err, want)
		}
	}
	names := make([]byte, 256)
	if n, err := unix.Listxattr(dir+"/same", names); err != nil || !bytes.Contains(names[:n], []byte("user.a")) || bytes.Contains(names[:n], []byte("trusted")) {
		t.Errorf("the attributes are %q (%v)", names[:max(n, 0)], err)
	}
}

func TestNoLayerReachesOutside(t *testing.T) {
	dir := t.TempDir()
	outside := dir + "/outside"
	if err := errors.Join(os.Mkdir(outside, 0o755), os.WriteFile(outside+"/a", []byte("secret"), 0o644)); err != nil {
		t.Fatal(err)
	}
	state := func() string {
		var parent, file syscall.Stat_t
		_, opaque := unix.Getxattr(dir, "trusted.overlay.opaque", nil)
		err := errors.Join(syscall.Lstat(outside, &parent), syscall.Lstat(outside+"/a", &file))
		return fmt.Sprint(listing(outside), parent.Ctim, file.Ctim, file.Nlink, err, opaque)
	}
	before := state()
	name := rapid.SampledFrom([]string{"a", "b", "a/a", "b/a", "a/outside/a", "a/.wh.a", "a/.wh..wh..opq", ".wh...", ".wh.a", ".", "../outside/a"})
	target := rapid.SampledFrom([]string{"..", "../outside", "../outside/a", outside, outside + "/a", "a", "a/a", "b"})
	entry := rapid.Custom(func(t *rapid.T) tar.Header {
		kind := rapid.SampledFrom([]byte{tar.TypeSymlink, tar.TypeReg, tar.TypeDir, tar.TypeLink}).Draw(t, "kind")
		return tar.Header{Typeflag: kind, Name: name.Draw(t, "name"), Linkname: target.Draw(t, "target"), Mode: 0o777, Uid: 9}
	})
	rapid.Check(t, func(t *rapid.T) {
		must(0, os.Mkdir(dir+"/fs", 0o755))
		for range 2 {
			_ = extractInto(dir+"/fs", tarOf(rapid.SliceOfN(entry, 1, 5).Draw(t, "entries")...))
		}
		if err := os.RemoveAll(dir + "/fs"); err != nil || state() != before {
			t.Fatalf("outside went from %s to %s (%v)", before, state(), err)
		}
	})
}
