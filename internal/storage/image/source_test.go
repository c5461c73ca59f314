package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

func TestReferences(t *testing.T) {
	if short, long := must(parseReference("docker://debian")), must(parseReference("docker://docker.io/library/debian:latest")); short.key != long.key {
		t.Errorf("%s and %s differ", short.key, long.key)
	}
	for _, text := range []string{"", "debian:12", "docker://", "docker://UPPER case", "oci:", "/a/dir"} {
		if _, err := parseReference(text); fault.ClassOf(err) != invalid {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestLayoutWithSeveralTags(t *testing.T) {
	s, dir := Open(t.TempDir()), t.TempDir()
	path := must(layout.Write(dir, empty.Index))
	foreign := mutate.IndexAddendum{Add: imageOf(files("foreign")), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "vax"}}}
	native := mutate.IndexAddendum{Add: imageOf(files("native")), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}}
	must(0, path.AppendImage(imageOf(files("one")), layout.WithAnnotations(map[string]string{tagAnnotation: "v1"})))
	must(0, path.AppendIndex(mutate.AppendManifests(empty.Index, foreign, native), layout.WithAnnotations(map[string]string{tagAnnotation: "v2"})))

	for tag, class := range map[string]fault.Class{"": invalid, ":v3": notFound} {
		if _, err := s.Pull(t.Context(), "oci:"+dir+tag, nil); fault.ClassOf(err) != class || !strings.Contains(err.Error(), `["v1" "v2"]`) {
			t.Errorf("with the tag %q: %v", tag, err)
		}
	}
	if got := mounted(t, must(s.Pull(t.Context(), "oci:"+dir+":v2", nil))); got != "native" {
		t.Errorf("v2 holds %s", got)
	}
}

func TestTheVariantSuitsTheCPU(t *testing.T) {
	host := platform{"amd64", []string{"v1", "v2", "v3"}}
	for offered, want := range map[string]string{
		"linux/amd64/v4 linux/amd64":                   "linux/amd64",
		"linux/amd64 linux/amd64/v3 linux/amd64/v2":    "linux/amd64/v3",
		"unknown/unknown windows/amd64 linux/amd64/v1": "linux/amd64/v1",
		"linux/amd64/v4 linux/arm64":                   `there is no image for linux/amd64/v3 among ["linux/amd64/v4" "linux/arm64"]`,
	} {
		var entries []v1.Descriptor
		for text := range strings.FieldsSeq(offered) {
			entries = append(entries, v1.Descriptor{Platform: must(v1.ParsePlatform(text))})
		}
		best, err := host.best(entries)
		got := fmt.Sprint(err)
		if err == nil {
			got = best.Platform.String()
		}
		if got != want {
			t.Errorf("of %s: got %s, want %s", offered, got, want)
		}
	}
}

func gzipped(content []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(content))
	must(0, w.Close())
	return packed.Bytes()
}

func saveArchive(t *testing.T, name string, members map[string][]byte, links ...tar.Header) {
	t.Helper()
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for name, content := range members {
		must(0, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		must(w.Write(content))
	}
	for _, h := range links {
		must(0, w.WriteHeader(&h))
	}
	must(0, w.Close())
	must(0, os.WriteFile(name, stream.Bytes(), 0o644))
}

func TestDockerArchive(t *testing.T) {
	dir, a, b := t.TempDir(), files("a"), files("b", ".wh.a")
	saveArchive(t, dir+"/saved.tar", map[string][]byte{
		"manifest.json": []byte(`[{"Config": "c", "RepoTags": ["app:1"], "Layers": ["1/layer.tar", "2/layer.tar", "3/layer.tar"]}, {"RepoTags": ["app:2"]}]`),
		"./c":           must(imageOf(a, b, a).RawConfigFile()), "1/layer.tar": a, "2/layer.tar": gzipped(b),
	}, symlink("3/layer.tar", "../1/layer.tar"))
	must(0, os.WriteFile(dir+"/saved.tgz", gzipped(must(os.ReadFile(dir+"/saved.tar"))), 0o644))
	for _, name := range []string{"saved.tar", "saved.tgz"} {
		if got := mounted(t, must(Open(t.TempDir()).Pull(t.Context(), "docker-archive:"+dir+"/"+name+":app:1", nil))); got != "a b" {
			t.Errorf("%s holds %s", name, got)
		}
	}

	must(0, os.WriteFile(dir+"/exported.tar", a, 0o644))
	must(0, unix.Mkfifo(dir+"/fifo", 0o600))
	for name, want := range map[string]fault.Class{
		"saved.tar": invalid, "saved.tar:app:3": notFound, "absent": notFound, "exported.tar": invalid, "fifo": invalid,
	} {
		if _, err := Open(t.TempDir()).Pull(t.Context(), "docker-archive:"+dir+"/"+name, nil); fault.ClassOf(err) != want {
			t.Errorf("%s gives %v, want %v", name, err, want)
		}
	}
}
