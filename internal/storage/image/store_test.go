package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func imageOf(layers ...[]byte) v1.Image {
	img := empty.Image
	for i, content := range layers {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
		kind := []compression.Compression{compression.GZip, compression.ZStd}[i%2]
		img = must(mutate.AppendLayers(img, must(tarball.LayerFromOpener(open, tarball.WithCompression(kind)))))
	}
	return img
}

// publish writes an OCI layout of one image and returns its reference.
func publish(t *testing.T, dir string, img v1.Image) string {
	t.Helper()
	if err := must(layout.Write(dir, empty.Index)).AppendImage(img); err != nil {
		t.Fatal(err)
	}
	return "oci:" + dir
}

// mounted lists an image's files as the kernel stacks them.
func mounted(t *testing.T, img Image) string {
	t.Helper()
	dir, lower := t.TempDir(), append([]string{t.TempDir()}, img.Layers...)
	slices.Reverse(lower)
	if err := unix.Mount("overlay", dir, "overlay", unix.MS_RDONLY, "lowerdir="+strings.Join(lower, ":")); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(dir, 0) }()
	return listing(dir)
}

func storedLayers(s *Store) int {
	layers, _ := os.ReadDir(filepath.Join(s.dir, "layers"))
	partial, _ := os.ReadDir(s.tmpDir())
	return len(layers) + len(partial)
}

func TestLayersStack(t *testing.T) {
	base := files("a", "d/old", "e/old", "f/old")
	for want, layers := range map[string][][]byte{
		"d/new e/new f/old":   {base, files(".wh.a", "d/new", "d/.wh..wh..opq", ".wh.e", "e/new")},
		"a d/new e/old f":     {base, files("d/new", ".wh.d", "f")},
		"b c":                 {base, files("b", ".wh..wh..opq"), files("c")},
		"a d/old e/old f/old": {base, files(".wh.a"), base},
	} {
		img := must(Open(t.TempDir()).Pull(t.Context(), publish(t, t.TempDir(), imageOf(layers...)), nil))
		if got := mounted(t, img); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSharedLayersAreUnpackedOnceAndOutliveOneImage(t *testing.T) {
	s, base := Open(t.TempDir()), files("base")
	refs := []string{publish(t, t.TempDir(), imageOf(base, files("one"))), publish(t, t.TempDir(), imageOf(base, files("two")))}
	var unpacked atomic.Int32
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			must(s.Pull(t.Context(), refs[i%2], func(p Progress) {
				if !p.Cached && p.Done == p.Total {
					unpacked.Add(1)
				}
			}))
		})
	}
	all.Wait()
	if unpacked.Load() != 3 || storedLayers(s) != 3 {
		t.Fatalf("unpacked %d layers and stored %d, want 3", unpacked.Load(), storedLayers(s))
	}
	if err := s.Remove(refs[0]); err != nil {
		t.Fatal(err)
	}
	if left := must(Open(s.dir).List()); len(left) != 1 || mounted(t, left[0].Image) != "base two" || storedLayers(s) != 2 {
		t.Errorf("left %+v with %d layers", left, storedLayers(s))
	}
}

func TestImageInUseOutlivesItsReference(t *testing.T) {
	s, dir := Open(t.TempDir()), t.TempDir()
	ref := publish(t, dir, imageOf(files("old")))
	old, _, err := s.Acquire(t.Context(), ref)
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Remove(ref); !errors.Is(err, ErrInUse) {
		t.Errorf("Remove gives %v", err)
	}
	must(s.Pull(t.Context(), publish(t, dir, imageOf(files("new"))), nil))

	s = Open(s.dir) // as after a restart
	if err := s.Sweep(); err != nil {
		t.Fatal(err)
	}
	retained, release, err := s.Retain(old.Digest)
	if err != nil || mounted(t, retained) != "old" || len(must(s.List())) != 2 {
		t.Fatalf("Retain gives %+v, %v", retained, err)
	}
	release()
	release()
	if left := must(s.List()); len(left) != 1 || left[0].Reference != ref || storedLayers(s) != 1 {
		t.Errorf("left %+v with %d layers", left, storedLayers(s))
	}
}

func TestBadImagesLeaveNothing(t *testing.T) {
	good := imageOf(files("a"), files("b"))
	blob := func(h v1.Hash) string { return filepath.Join("blobs", h.Algorithm, h.Hex) }
	top := blob(must(must(good.Layers())[1].Digest()))
	reconfigured := func(edit func(*v1.ConfigFile)) v1.Image {
		config := must(good.ConfigFile()).DeepCopy()
		edit(config)
		return must(mutate.ConfigFile(good, config))
	}
	for want, c := range map[string]struct {
		img           v1.Image
		file, content string
	}{
		"its content has the digest":       {good, top, string(files("evil"))},
		"it has the digest":                {good, top, string(files("b"))},
		"unexpected EOF":                   {good, top, string(files("b")[:512])},
		"the configuration has the digest": {good, blob(must(good.ConfigName())), "{}"},
		`".." is not allowed`:              {img: imageOf(files("a"), files("../../escape"))},
		"has 0 layers":                     {img: empty.Image},
		`is for "windows/`:                 {img: reconfigured(func(c *v1.ConfigFile) { c.OS = "windows" })},
	} {
		s, dir := Open(t.TempDir()), t.TempDir()
		ref := publish(t, dir, c.img)
		if c.file != "" {
			must(0, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o644))
		}
		if _, err := s.Pull(t.Context(), ref, nil); err == nil || !strings.Contains(err.Error(), want) || listing(s.dir) != "" {
			t.Errorf("got %v and the files %q, want %q and none", err, listing(s.dir), want)
		}
	}
}

func TestCancelledPullLeavesNothing(t *testing.T) {
	s := Open(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	_, err := s.Pull(ctx, publish(t, t.TempDir(), imageOf(files("a"), files("b"), files("c"), files("d"))), func(Progress) { cancel() })
	if !errors.Is(err, context.Canceled) || listing(s.dir) != "" {
		t.Errorf("got %v and the files %q", err, listing(s.dir))
	}
}

func TestLayoutWithSeveralTags(t *testing.T) {
	s, dir := Open(t.TempDir()), t.TempDir()
	path := must(layout.Write(dir, empty.Index))
	foreign := mutate.IndexAddendum{Add: imageOf(files("foreign")), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "vax"}}}
	native := mutate.IndexAddendum{Add: imageOf(files("native")), Descriptor: v1.Descriptor{Platform: new(hostPlatform())}}
	must(0, path.AppendImage(imageOf(files("one")), layout.WithAnnotations(map[string]string{tagAnnotation: "v1"})))
	must(0, path.AppendIndex(mutate.AppendManifests(empty.Index, foreign, native), layout.WithAnnotations(map[string]string{tagAnnotation: "v2"})))

	if _, err := s.Pull(t.Context(), "oci:"+dir, nil); err == nil || !strings.Contains(err.Error(), `["v1" "v2"]`) {
		t.Errorf("with no tag: %v", err)
	}
	if got := mounted(t, must(s.Pull(t.Context(), "oci:"+dir+":v2", nil))); got != "native" {
		t.Errorf("v2 holds %s", got)
	}
}

func TestReferences(t *testing.T) {
	if short, long := must(parseReference("docker://debian")), must(parseReference("docker://docker.io/library/debian:latest")); short.key != long.key {
		t.Errorf("%s and %s differ", short.key, long.key)
	}
	for _, ref := range []string{"", "debian:12", "docker://", "docker://UPPER case", "oci:", "/a/dir"} {
		if _, err := parseReference(ref); err == nil {
			t.Errorf("%q is accepted", ref)
		}
	}
}
