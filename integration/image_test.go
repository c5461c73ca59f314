package integration_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// An imageRegistry listens on a host's loopback and wants a password.
type imageRegistry struct {
	t       *testing.T
	h       *harness.Host
	address string
	// interfere, while set, may answer a download in the registry's place.
	interfere atomic.Pointer[func(w http.ResponseWriter, r *http.Request, store http.Handler)]
}

// imageHost starts a server that has the password of a registry of its own.
func imageHost(t *testing.T) (*harness.Host, *imageRegistry) {
	config := harness.TempDir(t)
	h := harness.Start(t, onBusybox(t), harness.Env("DOCKER_CONFIG="+config))
	listener := h.Listen("tcp", "127.0.0.1:0")
	r := &imageRegistry{t: t, h: h, address: listener.Addr().String()}
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); user != "ci" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if interfere := r.interfere.Load(); interfere != nil {
			(*interfere)(w, request, store)
		} else {
			store.ServeHTTP(w, request)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.address, base64.StdEncoding.EncodeToString([]byte("ci:sesame")))
	mustDo(t, os.WriteFile(config+"/config.json", []byte(login), 0o600))
	return h, r
}

func (r *imageRegistry) push(tag string, img v1.Image) (reference string) {
	parsed := must(name.ParseReference(r.address + "/" + tag))(r.t)
	mustDo(r.t, remote.Write(parsed, img, remote.WithTransport(r.h.HTTPClient().Transport), remote.WithAuth(&authn.Basic{Username: "ci", Password: "sesame"})))
	return "docker://" + parsed.String()
}

// imageLayer packs what a script makes in an empty directory.
func imageLayer(t *testing.T, h *harness.Host, script string) v1.Layer {
	file := harness.TempDir(t) + "/layer.tar"
	h.Sh(`cd "$1"; umask 022; `+script+`; tar cf "$2" .`, harness.TempDir(t), file)
	return must(tarball.LayerFromFile(file, tarball.WithCompressedCaching))(t)
}

// imageOn returns an image of busybox and one layer for each script.
func imageOn(t *testing.T, h *harness.Host, base v1.Image, scripts ...string) v1.Image {
	if base == nil {
		base = must(mutate.Config(empty.Image, v1.Config{Env: []string{"PATH=/opt/bin:/bin", "FROM=the image"}, WorkingDir: "/data"}))(t)
		scripts = append([]string{"cp -a " + harness.Busybox(t) + "/. .; mkdir -p data"}, scripts...)
	}
	for _, script := range scripts {
		base = must(mutate.AppendLayers(base, imageLayer(t, h, script)))(t)
	}
	return base
}

func imageFiles(h *harness.Host) string {
	return h.Sh(`find "$1/.warden/images" -mindepth 2 -maxdepth 2 2>/dev/null || true`, h.Depot)
}

func TestImageFromARegistry(t *testing.T) {
	h, r := imageHost(t)
	base := imageOn(t, h, nil, "mkdir -p data/dir; echo 1 | tee data/gone data/dir/old >data/kept; chown 33:44 data/kept")
	first := r.push("app:1", imageOn(t, h, base, "mkdir -p data/dir; : >data/.wh.gone; : >data/dir/.wh..wh..opq; echo 2 >data/dir/new"))

	c := h.Create(&proto.CreateRequest{Rootfs: &first})
	copyExpect(t, c.Output("find /data -type f | sort; stat -c %u:%g /data/kept /bin; id -un"), "/data/dir/new\n/data/kept\n33:44\n0:0\nvcap\n")
	c.RunAsRoot("echo changed >/data/kept")
	h.Restart()
	copyExpect(t, h.Ctl("exec", c.Handle, "--", "sh", "-c", `echo "$FROM" $PWD; cat kept`).Stdout, "the image /data\nchanged\n")

	second, cached, fetched := r.push("app:2", imageOn(t, h, base, "echo 3 >three")), 0, 0
	must(c.Client.PullImage(h.Context(), second, func(p *proto.PullImageResponse) {
		if p.GetCached() {
			cached++
		} else if p.GetDoneBytes() == p.GetTotalBytes() {
			fetched++
		}
	}))(t)
	if cached != 2 || fetched != 1 || strings.Count(imageFiles(h), "\n") != 4 {
		t.Errorf("%d layers were cached and %d fetched; the store holds\n%s", cached, fetched, imageFiles(h))
	}
	list := must(c.Client.ListImages(h.Context()))(t)
	if len(list) != 2 || list[0].GetReference() != first || list[0].GetContainers() != 1 || list[1].GetContainers() != 0 || list[1].GetSizeBytes() < 1<<19 {
		t.Errorf("the images are %v", list)
	}

	mustFail(t, c.Client.RemoveImage(h.Context(), first), "in use")
	other := h.Create(&proto.CreateRequest{Rootfs: &second})
	c.Destroy()
	mustDo(t, c.Client.RemoveImage(h.Context(), first))
	copyExpect(t, other.Output("cat /data/kept /three"), "1\n3\n")
	other.Destroy()
	mustDo(t, c.Client.RemoveImage(h.Context(), second))
	mustFail(t, c.Client.RemoveImage(h.Context(), second), "not found")
	copyExpect(t, imageFiles(h), "")
}

func TestImageTagMovesOn(t *testing.T) {
	h, r := imageHost(t)
	base := imageOn(t, h, nil)
	request := &proto.CreateRequest{Rootfs: new(r.push("app", imageOn(t, h, base, "echo old >version")))}
	old := h.Create(request)
	r.push("app", imageOn(t, h, base, "echo new >version"))
	stale := h.Create(request)
	copyExpect(t, stale.Output("cat /version"), "old\n")
	stale.Destroy()

	must(old.Client.PullImage(h.Context(), request.GetRootfs(), nil))(t)
	copyExpect(t, h.Create(request).Output("cat /version"), "new\n")
	h.Restart()
	copyExpect(t, old.Output("cat /version"), "old\n")
	old.Destroy()
	harness.WaitFor(t, "the old image to go", func() bool { return strings.Count(imageFiles(h), "\n") == 2 })
}

func TestImageFromFiles(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	img := imageOn(t, h, nil, "echo here >file")
	mustDo(t, must(layout.Write(dir+"/oci", empty.Index))(t).AppendImage(img))
	mustDo(t, tarball.WriteToFile(dir+"/saved.tar", must(name.NewTag("app:1"))(t), img))
	h.Sh(`gzip -1 -k "$1"`, dir+"/saved.tar")

	for _, ref := range []string{"docker-archive:" + dir + "/saved.tar", "docker-archive:" + dir + "/saved.tar.gz:app:1", "oci:" + dir + "/oci"} {
		copyExpect(t, h.Create(&proto.CreateRequest{Rootfs: &ref}).Output("cat /file"), "here\n")
	}
	if layers := imageFiles(h); strings.Count(layers, "\n") != 2 {
		t.Errorf("the store holds\n%s", layers)
	}
	for ref, want := range map[string]string{"oci:" + dir: "no such file", "docker-archive:" + dir: "is not a file", "docker://A B": "does not name an image"} {
		_, err := h.Client().Create(h.Context(), &proto.CreateRequest{Rootfs: &ref})
		mustFail(t, err, want)
	}
}

func TestImagePullsThatFailLeaveNothing(t *testing.T) {
	h, r := imageHost(t)
	c := h.Client()
	pull := func(ref string) error { _, err := c.PullImage(h.Context(), ref, nil); return err }
	noise := make([]byte, 1<<20)
	must(rand.Read(noise))(t)
	layerOf := func(stream *bytes.Buffer) v1.Layer {
		return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(stream.Bytes())), nil }))(t)
	}
	layer := layerOf(copyStream(t, "noise", noise))
	ref := r.push("app", must(mutate.AppendLayers(empty.Image, layer))(t))
	onLayer := func(answer func(w http.ResponseWriter, r *http.Request, blob []byte)) {
		digest := must(layer.Digest())(t).Hex
		r.interfere.Store(new(func(w http.ResponseWriter, request *http.Request, store http.Handler) {
			if !strings.HasSuffix(request.URL.Path, digest) {
				store.ServeHTTP(w, request)
				return
			}
			whole := httptest.NewRecorder()
			store.ServeHTTP(whole, request)
			answer(w, request, whole.Body.Bytes())
		}))
	}

	onLayer(func(w http.ResponseWriter, _ *http.Request, blob []byte) { _, _ = w.Write(make([]byte, len(blob))) })
	mustFail(t, pull(ref), "layer 1 of 1")
	copyExpect(t, imageFiles(h), "")

	onLayer(func(w http.ResponseWriter, request *http.Request, blob []byte) {
		_, _ = w.Write(blob[:len(blob)/2])
		<-request.Context().Done()
	})
	for _, interrupt := range []func(*harness.Conn){
		func(conn *harness.Conn) { _ = conn.Close() },
		func(*harness.Conn) { h.Restart() },
		func(*harness.Conn) { h.Kill(); h.Start() },
	} {
		conn := h.Connect()
		conn.Send(&proto.PullImageRequest{Reference: &ref})
		harness.WaitFor(t, "the layer to begin", func() bool { return imageFiles(h) != "" })
		interrupt(conn)
		harness.WaitFor(t, "the half layer to go", func() bool { return imageFiles(h) == "" })
	}

	r.interfere.Store(nil)
	mustFail(t, pull(r.push("escape", must(mutate.AppendLayers(empty.Image, layerOf(copyStream(t, "../../../escaped", nil))))(t))), `".." is not allowed`)
	mustFail(t, pull(ref+":absent"), "MANIFEST_UNKNOWN")
	if list := must(c.ListImages(h.Context()))(t); len(list) > 0 || imageFiles(h) != "" {
		t.Errorf("the store holds %v", list)
	}
	mustDo(t, pull(ref))

	h.Restart(harness.Env("DOCKER_CONFIG=" + harness.TempDir(t)))
	if refusal, ok := errors.AsType[*client.Error](pull(ref)); !ok || !strings.Contains(refusal.Advice, "docker login") {
		t.Errorf("without the password: %+v", refusal)
	}
}
