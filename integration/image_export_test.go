//go:build !guest

package integration_test

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestPodmanRunsSavedAndPushedImages(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	base := imageOn(t, h, nil, "mkdir -p data/old data/full data/hidden; echo 1 | tee data/gone data/old/file data/full/file >data/hidden/file",
		"mkdir -p data/hidden; : >data/hidden/.wh..wh..opq")
	pulled := r.push("base:1", must(mutate.Config(base, v1.Config{
		Env: []string{"PATH=/bin", "FROM=the image"}, WorkingDir: "/data", Entrypoint: []string{"sh", "-c"},
		Cmd: []string{`echo $FROM; find . -type f | sort | xargs stat -c '%n %u %h' | sed "s/ $(id -u vcap 2>/dev/null || echo none) / vcap /"`},
	}))(t))
	c := h.Create(&proto.CreateRequest{Rootfs: &pulled})
	rootfsExpect(t, c.RunAsRoot("cd /data; rm gone; mv old new; rm -r full; mkdir full; echo 2 >new/mine; chown vcap new/mine; ln new/mine link"), "")
	ctlOK(t, h, "commit", c.Handle, "work")

	runtimes := harness.NewRuntimes(t)
	podman := func(args ...string) string { t.Helper(); return must(runtimes.Podman(args...))(t) }
	// Podman's host gets the registry on a loopback of its own.
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.address})
	proxy.Transport = h.HTTPClient().Transport
	relay, listener := &http.Server{Handler: proxy}, runtimes.Host.Listen("tcp", r.address)
	go func() { _ = relay.Serve(listener) }()
	t.Cleanup(func() { _ = relay.Close() })

	for _, image := range []struct{ reference, loadedAs, want string }{
		{pulled, r.address + "/base:1", "the image\n./full/file 0 1\n./gone 0 1\n./old/file 0 1\n"},
		{"local:work", "localhost/work:latest", "the image\n./link vcap 2\n./new/file 0 1\n./new/mine vcap 2\n"},
	} {
		run := func(name string) {
			t.Helper()
			got := podman("run", "--rm", "--pull=never", "--network=none", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", name)
			copyExpect(t, got, image.want)
			podman("rmi", "--all")
		}
		file := runtimes.Dir + "/image.tar"
		ctlOK(t, h, "image", "save", image.reference, file)
		podman("load", "-i", file)
		run(image.loadedAs)
		podman("pull", "docker-archive:"+file)
		run(image.loadedAs)

		pushed := r.address + "/copy:1"
		digest := strings.TrimSpace(ctlOK(t, h, "image", "push", image.reference, pushed))
		podman("pull", "--tls-verify=false", "--creds=ci:sesame", pushed)
		if listed := podman("images", "--digests"); !strings.Contains(listed, digest[strings.Index(digest, "sha256:"):]) {
			t.Errorf("push printed %q, and podman has %s", digest, listed)
		}
		run(pushed)
	}
}

func TestPushRetriesAndSkipsWhatTheRegistryHas(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	ctlOK(t, h, "commit", h.Create(nil).Handle, "work")
	var uploads atomic.Int32
	r.interfere.Store(new(func(w http.ResponseWriter, request *http.Request, store http.Handler) {
		if request.Method == http.MethodPatch && uploads.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			store.ServeHTTP(w, request)
		}
	}))
	first, again := h.Ctl("image", "push", "local:work", r.address+"/work"), h.Ctl("image", "push", "local:work", r.address+"/work:2")
	if first.Status != 0 || strings.Count(first.Stderr, "pushed") != 2 || strings.Count(again.Stderr, "already there") != 2 || first.Stdout != again.Stdout {
		t.Fatalf("want two layers pushed once, got %v and then %v", first, again)
	}
	r.interfere.Store(new(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) }))
	fleetRefuses(t, h.Ctl("image", "push", "local:work", r.address+"/work"), "403", "docker login")
	copyExpect(t, h.Sh(`ls "$1/.warden/images/tmp"`, h.Depot), "")
}

func TestPruneFreesWhatIsUnused(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	base := imageOn(t, h, nil)
	used, unused := r.push("used", base), r.push("unused", imageOn(t, h, base, "head -c 5000 /dev/urandom >file"))
	c := h.Create(&proto.CreateRequest{Rootfs: &used})
	h.Create(&proto.CreateRequest{Rootfs: &unused}).Destroy() // Only warm machines use it now.
	ctlOK(t, h, "commit", c.Handle, "work")

	pruned := must(c.Client.PruneImages(h.Context(), &proto.PruneImagesRequest{}))(t)
	if strings.Join(pruned.GetRemoved(), " ") != unused || pruned.GetFreedBytes() != 5000 || pruned.GetKeptCommits() != 1 {
		t.Fatalf("want only %s and its own layer removed, got %v", unused, pruned)
	}
	c.Destroy()
	copyExpect(t, ctlOK(t, h, "image", "prune"), used+"\n")
	// The commit has kept the layers that it stands on.
	child := h.Create(&proto.CreateRequest{Rootfs: new("local:work")})
	copyExpect(t, h.Ctl("exec", child.Handle, "--", "sh", "-c", "echo $FROM $PWD").Stdout, "the image /data\n")
	child.Destroy()
	copyExpect(t, ctlOK(t, h, "image", "prune", "--all"), "local:work\n")
	copyExpect(t, imageFiles(h), "")
}
