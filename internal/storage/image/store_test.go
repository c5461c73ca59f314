package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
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

	"github.com/warden/warden/internal/fault"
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

// stacked mounts an image's layers as a container's root does, and calls look with the result.
func stacked(t *testing.T, img Image, look func(dir string)) {
	t.Helper()
	dir, lower := t.TempDir(), append([]string{t.TempDir()}, img.Layers...)
	slices.Reverse(lower)
	if err := unix.Mount("overlay", dir, "overlay", unix.MS_RDONLY, "redirect_dir=follow,index=off,metacopy=off,lowerdir="+strings.Join(lower, ":")); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(dir, 0) }()
	look(dir)
}

// mounted lists an image's files as the kernel stacks them.
func mounted(t *testing.T, img Image) (names string) {
	t.Helper()
	stacked(t, img, func(dir string) { names = listing(dir) })
	return names
}

func storedLayers(s *Store) int {
	layers, _ := os.ReadDir(filepath.Join(s.dir, "layers"))
	partial, _ := os.ReadDir(s.tmpDir())
	return len(layers) + len(partial)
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
	if left := must(Open(s.dir).List()); len(left) != 1 || mounted(t, left[0]) != "base two" || storedLayers(s) != 2 {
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
	if err := s.Remove(ref); !errors.Is(err, ErrInUse) || fault.ClassOf(err) != wrongState {
		t.Errorf("Remove gives %v", err)
	}
	must(s.Pull(t.Context(), publish(t, dir, imageOf(files("new"))), nil))

	s = Open(s.dir) // as after a restart
	if err := s.Sweep(); err != nil {
		t.Fatal(err)
	}
	retained, release, err := s.Retain(old.Digest, old.Layers)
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
		`link to "absent"`:                 {img: imageOf(files("a"), tarOf(hardLink("b", "absent")))},
		`/v9"`:                             {img: reconfigured(func(c *v1.ConfigFile) { c.OS, c.Architecture, c.Variant = "linux", runtime.GOARCH, "v9" })},
		"has 0 layers":                     {img: empty.Image},
		`is for "windows`:                  {img: reconfigured(func(c *v1.ConfigFile) { c.OS = "windows" })},
	} {
		s, dir := Open(t.TempDir()), t.TempDir()
		ref := publish(t, dir, c.img)
		if c.file != "" {
			must(0, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o644))
		}
		_, err := s.Pull(t.Context(), ref, nil)
		if err == nil || !strings.Contains(err.Error(), want) || listing(s.dir) != "" {
			t.Errorf("got %v and the files %q, want %q and none", err, listing(s.dir), want)
		}
		if class := fault.ClassOf(err); class != invalid && class != unsupported {
			t.Errorf("%v is of the class %v", err, class)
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

func TestRemoveTakesTheDigestThatIsListed(t *testing.T) {
	s := Open(t.TempDir())
	img := must(s.Pull(t.Context(), publish(t, t.TempDir(), imageOf(files("a"))), nil))
	for _, text := range []string{"sha256:", img.Digest[:10], "sha256:000000000000", "oci:/absent"} {
		if err := s.Remove(text); fault.ClassOf(err) != notFound {
			t.Errorf("Remove(%q) gives %v", text, err)
		}
	}
	if err := s.Remove(img.Digest[:19]); err != nil || storedLayers(s) != 0 {
		t.Errorf("got %v and %d layers", err, storedLayers(s))
	}
}

func TestConfigIsKept(t *testing.T) {
	s, dir, layer := Open(t.TempDir()), t.TempDir(), files("a")
	diffID, _, _ := v1.SHA256(bytes.NewReader(layer))
	saveArchive(t, dir+"/saved.tar", map[string][]byte{
		"manifest.json": []byte(`[{"Config": "c", "Layers": ["l"]}]`), "l": layer,
		"c": []byte(`{"rootfs": {"diff_ids": ["` + diffID.String() + `"]}, "config": {
			"Entrypoint": ["entry.sh"], "Cmd": ["db", "-v"], "User": "db:db", "Env": ["A=b"], "WorkingDir": "/srv", "StopSignal": "SIGINT",
			"Healthcheck": {"Test": ["CMD", "ready"], "Interval": 5, "Timeout": 4, "StartPeriod": 3, "StartInterval": 2, "Retries": 1},
			"Volumes": {"/b": {}, "/a": {}}, "ExposedPorts": {"80/tcp": {}, "53/udp": {}}}}`),
	})
	must(s.Pull(t.Context(), "docker-archive:"+dir+"/saved.tar", nil))
	want := Config{
		Entrypoint: []string{"entry.sh"}, Cmd: []string{"db", "-v"}, User: "db:db", Env: []string{"A=b"}, WorkingDir: "/srv", StopSignal: "SIGINT",
		Healthcheck: &Healthcheck{[]string{"CMD", "ready"}, 5, 4, 3, 2, 1}, Volumes: []string{"/a", "/b"}, ExposedPorts: []string{"53/udp", "80/tcp"},
	}
	if img := must(Open(s.dir).List())[0]; !reflect.DeepEqual(img.Config, want) || img.CheckConfig() != nil {
		t.Errorf("got %+v (%v)", img.Config, img.CheckConfig())
	}
}
