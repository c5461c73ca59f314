package archive_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/archive"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func shell(t failer, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022; "+script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

// snapshot describes each file under dir by its mode and its content or target.
func snapshot(t failer, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = fmt.Sprintf("%q, %d links", data, info.Sys().(*syscall.Stat_t).Nlink)
		}
		files[strings.TrimPrefix(path, dir)] = fmt.Sprint(info.Mode(), " ", content)
		return nil
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return files
}

func copyTree(src, dst string, o archive.Options) error {
	var stream bytes.Buffer
	if err := archive.PackWith(&stream, src, archive.PackOptions{Rules: o.Rules, Archive: o.KeepOwners}); err != nil {
		return err
	}
	return archive.Unpack(&stream, dst, o)
}

func streamOf(t failer, headers ...tar.Header) *bytes.Buffer {
	t.Helper()
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, h := range headers {
		if h.Typeflag == tar.TypeReg {
			h.Size = int64(len(h.Name))
		}
		if err := w.WriteHeader(&h); err != nil {
			t.Fatalf("%v", err)
		}
		_, _ = w.Write([]byte(h.Name)[:h.Size])
	}
	if err := w.Close(); err != nil {
		t.Fatalf("%v", err)
	}
	return &stream
}

func TestAgreesWithRsync(t *testing.T) {
	src := t.TempDir()
	shell(t, src, `mkdir -p tree/sub tree/empty; cd tree; echo a >a; chmod 4751 a; ln a hard; echo b >sub/b; : >"$(printf 'odd\n\377')"
		ln -s a link; ln -s /nowhere dangling; ln -s sub dirlink; mkfifo pipe; chmod 555 sub; chmod 1777 empty; chmod 750 .`)
	t.Cleanup(func() { shell(t, src, "chmod -R u+w .") })
	for _, from := range []string{"tree", "tree/", "tree/.", "tree/a", "tree/link", "tree/dirlink", "tree/dirlink/", "tree/a/", "absent"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			for _, to := range []string{"new", "new/", "dir", "file", "file/", "to-dir", "no/such", "crowded"} {
				ours := outcome(t, func(dir string) error {
					return copyTree(src+"/"+from, dir+"/"+to, archive.Options{Rules: archive.Rsync, KeepSetID: true})
				})
				rsync := outcome(t, func(dir string) error {
					return exec.Command("sh", "-c", `umask 022; exec rsync -r -p --links "$@"`, "-", src+"/"+from, dir+"/"+to).Run()
				})
				if !maps.Equal(ours, rsync) {
					t.Errorf("to %s:\nours  %q\nrsync %q", to, ours, rsync)
				}
			}
		})
	}
}

// outcome returns what a copy leaves in a directory of obstacles, or nil if it fails.
func outcome(t *testing.T, copyInto func(dir string) error) map[string]string {
	dir := t.TempDir()
	shell(t, dir, `mkdir -p dir crowded/a crowded/tree; echo old >file; ln -s dir to-dir; ln -s ../dir crowded/sub; ln -s ../file crowded/hard; : >crowded/empty`)
	defer shell(t, dir, "chmod -R u+w .")
	if copyInto(dir) != nil {
		return nil
	}
	return snapshot(t, dir)
}

func TestSetIDIsDroppedAndOwnerSet(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p src/d; echo x >src/d/f; chmod 6755 src/d/f; ln -s f src/d/l")
	owner := archive.Owner{UID: os.Getuid(), GID: os.Getgid()}
	if owner.UID == 0 {
		owner = archive.Owner{UID: 1234, GID: 5678}
	}
	if err := copyTree(dir+"/src", dir+"/dst", archive.Options{Owner: &owner}); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"", "src", "src/d", "src/d/f", "src/d/l"} {
		var stat syscall.Stat_t
		if err := syscall.Lstat(dir+"/dst/"+name, &stat); err != nil || int(stat.Uid) != owner.UID || int(stat.Gid) != owner.GID || stat.Mode&0o6000 != 0 {
			t.Errorf("%q has owner %d:%d and mode %o (%v)", name, stat.Uid, stat.Gid, stat.Mode, err)
		}
	}
}

func TestHolesStayHoles(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo x >f; truncate -s 8M f; echo y >>f; truncate -s 16M f")
	if err := copyTree(dir+"/f", dir+"/g", archive.Options{}); err != nil {
		t.Fatal(err)
	}
	shell(t, dir, "cmp f g; test $(du -k g | cut -f1) -lt 1024")
}

func TestStreamsOfOtherTars(t *testing.T) {
	dst := t.TempDir() + "/new"
	stream := streamOf(t,
		tar.Header{Typeflag: tar.TypeReg, Name: "one", Mode: 0o600},
		tar.Header{Typeflag: tar.TypeReg, Name: "/a/b/two", Mode: 0o644},
		tar.Header{Typeflag: tar.TypeLink, Name: "./three", Linkname: "./one", Mode: 0o600},
		tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3})
	if err := archive.Unpack(stream, dst, archive.Options{}); !errors.Is(err, fault.Unsupported) {
		t.Fatalf("the device gave %v", err)
	}
	want := map[string]string{
		"": "drwxr-xr-x ", "/a": "drwxr-xr-x ", "/a/b": "drwxr-xr-x ",
		"/a/b/two": `-rw-r--r-- "/a/b/two", 1 links`, "/one": `-rw------- "one", 2 links`, "/three": `-rw------- "one", 2 links`,
	}
	if got := snapshot(t, dst); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNestingIsBounded(t *testing.T) {
	dir, deep := t.TempDir(), strings.Repeat("d/", 300)
	shell(t, dir, "mkdir -p "+deep)
	for _, err := range []error{
		archive.Pack(new(bytes.Buffer), dir),
		archive.Unpack(streamOf(t, tar.Header{Typeflag: tar.TypeDir, Name: deep}), dir, archive.Options{}),
	} {
		if err == nil || !strings.Contains(err.Error(), "deeper than 256") {
			t.Errorf("got %v", err)
		}
	}
}

func TestNoStreamReachesOutside(t *testing.T) {
	dir := t.TempDir()
	outside := dir + "/outside"
	shell(t, dir, "mkdir outside; echo secret >outside/a")
	before := snapshot(t, outside)
	name := rapid.SampledFrom([]string{".", "a", "b", "a/a", "a/b", "b/a", "b/outside/a", "..", "../outside", "../outside/a", outside, outside + "/a"})
	entry := rapid.Custom(func(t *rapid.T) tar.Header {
		kind := rapid.SampledFrom([]byte{tar.TypeSymlink, tar.TypeReg, tar.TypeDir, tar.TypeLink}).Draw(t, "kind")
		return tar.Header{Typeflag: kind, Name: name.Draw(t, "name"), Linkname: name.Draw(t, "target"), Mode: 0o711}
	})
	rapid.Check(t, func(t *rapid.T) {
		if err := errors.Join(os.RemoveAll(dir+"/dst"), os.Mkdir(dir+"/dst", 0o755)); err != nil {
			t.Fatal(err)
		}
		// The streams are short, so that a refusal does not end the attempt.
		rules := rapid.SampledFrom([]archive.Rules{archive.Cp, archive.Rsync}).Draw(t, "rules")
		for _, entries := range rapid.SliceOfN(rapid.SliceOfN(entry, 1, 3), 1, 12).Draw(t, "streams") {
			_ = archive.Unpack(streamOf(t, entries...), dir+"/dst", archive.Options{Rules: rules})
		}
		if after := snapshot(t, outside); !maps.Equal(after, before) || regexp.MustCompile(`secret|\.warden-`).MatchString(fmt.Sprint(snapshot(t, dir+"/dst"))) {
			t.Fatalf("outside is %q and dst %q", after, snapshot(t, dir+"/dst"))
		}
	})
}
