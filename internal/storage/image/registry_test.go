package image

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/user"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	refname "github.com/google/go-containerregistry/pkg/name"
	testregistry "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// A served image has one layer, and is in a registry that a test puts a handler in front of.
type served struct {
	registry http.Handler
	name     string // of the layer's one file
	digest   string
	blob     []byte
}

func newServed(t *testing.T) *served {
	s := &served{registry: testregistry.New(testregistry.Logger(log.New(io.Discard, "", 0))), name: rand.Text()}
	img := imageOf(files(s.name))
	must(0, remote.Write(must(refname.ParseReference(listen(t, "127.0.0.1", s.registry.ServeHTTP)+"/app")), img))
	layer := must(img.Layers())[0]
	s.digest, s.blob = must(layer.Digest()).String(), must(io.ReadAll(must(layer.Compressed())))
	return s
}

// withLayer returns the image's reference, where answer serves the layer.
func (s *served) withLayer(t *testing.T, answer http.HandlerFunc) string {
	return "docker://" + listen(t, "127.0.0.1", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, s.digest) {
			answer(w, r)
		} else {
			s.registry.ServeHTTP(w, r)
		}
	}) + "/app"
}

// listen serves on an address of this test's own network namespace, and returns it with the port.
func listen(t *testing.T, ip string, handler http.HandlerFunc) string {
	if !net.ParseIP(ip).IsLoopback() {
		must(0, netlink.AddrReplace(must(netlink.LinkByName("lo")), must(netlink.ParseAddr(ip+"/32"))))
	}
	listener := must(net.Listen("tcp", ip+":0"))
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func impatientStore(t *testing.T) *Store {
	s := Open(t.TempDir())
	s.patience.delays = make([]time.Duration, 3)
	return s
}

// cutAfter drops the connection once it has carried some bytes of the body.
type cutAfter struct {
	http.ResponseWriter
	limit int
}

func (c cutAfter) Write(b []byte) (int, error) {
	if len(b) <= c.limit {
		return c.ResponseWriter.Write(b)
	}
	_, _ = c.ResponseWriter.Write(b[:c.limit])
	c.ResponseWriter.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func TestCutDownloadsGoOn(t *testing.T) {
	img := newServed(t)
	for title, answer := range map[string]func(w http.ResponseWriter, r *http.Request, attempt int32){
		"every answer is cut": func(w http.ResponseWriter, r *http.Request, _ int32) {
			http.ServeContent(cutAfter{w, 10}, r, "", time.Time{}, bytes.NewReader(img.blob))
		},
		"the server ignores ranges": func(w http.ResponseWriter, _ *http.Request, attempt int32) {
			_, _ = cutAfter{w, []int{50, 20, len(img.blob)}[attempt]}.Write(img.blob)
		},
		"the server is busy twice": func(w http.ResponseWriter, _ *http.Request, attempt int32) {
			w.WriteHeader([]int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusOK}[attempt])
			_, _ = w.Write(img.blob)
		},
	} {
		var attempts atomic.Int32
		ref := img.withLayer(t, func(w http.ResponseWriter, r *http.Request) { answer(w, r, attempts.Add(1)-1) })
		if pulled, err := impatientStore(t).Pull(t.Context(), ref, nil); err != nil || mounted(t, pulled) != img.name {
			t.Errorf("%s: %v", title, err)
		}
	}
}

func TestRegistryErrorsHaveClasses(t *testing.T) {
	img := newServed(t)
	status := func(code int) string {
		return img.withLayer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
	}
	body := func(content []byte) string {
		return img.withLayer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	}
	untrusted := httptest.NewUnstartedServer(img.registry)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed := httptest.NewServer(nil)
	for ref, want := range map[string]fault.Class{
		status(http.StatusOK) + ":absent":                         notFound,
		status(http.StatusForbidden):                              denied,
		status(http.StatusBadGateway):                             unavailable,
		body(img.blob[:50]):                                       unavailable,
		body(make([]byte, len(img.blob))):                         invalid,
		"docker://" + closed.Listener.Addr().String() + "/app":    unavailable,
		"docker://" + untrusted.Listener.Addr().String() + "/app": denied,
	} {
		closed.Close()
		s := impatientStore(t)
		if _, err := s.Pull(t.Context(), ref, nil); fault.ClassOf(err) != want || storedLayers(s) != 0 {
			t.Errorf("got %v of the class %v and %d layers, want %v and none", err, fault.ClassOf(err), storedLayers(s), want)
		}
	}
}

func TestASilentRegistryEndsThePull(t *testing.T) {
	s := impatientStore(t)
	s.patience.silence = 300 * time.Millisecond
	ref := newServed(t).withLayer(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if _, err := s.Pull(t.Context(), ref, nil); fault.ClassOf(err) != unavailable {
		t.Errorf("got %v", err)
	}
}

// Each of these pulls would go on for an hour if it ignored its context.
func TestAPullEndsWithItsContext(t *testing.T) {
	img := newServed(t)
	pull := func(t *testing.T, ref func(cancel func()) string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s := Open(t.TempDir())
		s.patience = patience{time.Hour, []time.Duration{time.Hour}}
		if _, err := s.Pull(ctx, ref(cancel), nil); !errors.Is(err, context.Canceled) || storedLayers(s) != 0 {
			t.Errorf("got %v and %d layers", err, storedLayers(s))
		}
	}
	t.Run("in a download", func(t *testing.T) {
		pull(t, func(cancel func()) string {
			return img.withLayer(t, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
		})
	})
	t.Run("between attempts", func(t *testing.T) {
		pull(t, func(cancel func()) string {
			return img.withLayer(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Length", "0")
				w.Header().Set("Connection", "close")
				w.WriteHeader(http.StatusServiceUnavailable)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				cancel()
			})
		})
	})
	t.Run("in a credential helper", func(t *testing.T) {
		dir := t.TempDir()
		t.Setenv("DOCKER_CONFIG", dir)
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		must(0, os.WriteFile(dir+"/config.json", []byte(`{"credsStore": "slow"}`), 0o600))
		must(0, os.WriteFile(dir+"/docker-credential-slow", []byte("#!/bin/sh\ncat "+dir+"/fifo; exit 1\n"), 0o700))
		must(0, unix.Mkfifo(dir+"/fifo", 0o600))
		held := make(chan *os.File)
		pull(t, func(cancel func()) string {
			go func() { fifo := must(os.OpenFile(dir+"/fifo", os.O_WRONLY, 0)); cancel(); held <- fifo }()
			return img.withLayer(t, nil)
		})
		must(0, (<-held).Close())
	})
}

func TestPrivateRegistryWithServersOfItsOwn(t *testing.T) {
	img := newServed(t)
	var issued, valid atomic.Int32
	tokens := listen(t, "10.9.0.2", func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name != "ci" || password != "sesame" || r.FormValue("scope") != "repository:app:pull" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		valid.Store(issued.Add(1))
		_, _ = fmt.Fprintf(w, `{"token": "%d"}`, valid.Load())
	})
	storage := listen(t, "10.9.0.3", img.registry.ServeHTTP)
	registryAt := func(ip, tokens, storage string) string {
		return listen(t, ip, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case tokens != "" && r.Header.Get("Authorization") != fmt.Sprint("Bearer ", valid.Load()):
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+tokens+`/token",service="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			case strings.Contains(r.URL.Path, "/blobs/"):
				valid.Store(-1) // The token expires.
				http.Redirect(w, r, "http://"+storage+r.URL.Path, http.StatusTemporaryRedirect)
			default:
				img.registry.ServeHTTP(w, r)
			}
		})
	}
	address := registryAt("10.9.0.1", tokens, storage)

	// The login is in the user's home, which only the password file names.
	home := must(user.Current()).HomeDir
	must(0, unix.Mount("tmpfs", home, "tmpfs", 0, ""))
	defer func() { _ = unix.Unmount(home, unix.MNT_DETACH) }()
	t.Setenv("HOME", "")
	t.Setenv("DOCKER_CONFIG", "")
	if _, err := impatientStore(t).Pull(t.Context(), "docker://"+address+"/app", nil); fault.ClassOf(err) != denied {
		t.Errorf("without a login: %v", err)
	}
	t.Setenv("HOME", "")
	must(0, os.Mkdir(home+"/.docker", 0o700))
	login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, address, base64.StdEncoding.EncodeToString([]byte("ci:sesame")))
	must(0, os.WriteFile(home+"/.docker/config.json", []byte(login), 0o600))
	if pulled, err := impatientStore(t).Pull(t.Context(), "docker://"+address+"/app", nil); err != nil || mounted(t, pulled) != img.name || issued.Load() != 2 {
		t.Errorf("got %v after %d tokens", err, issued.Load())
	}

	local := listen(t, "127.0.0.1", func(http.ResponseWriter, *http.Request) { t.Error("a private registry has reached the loopback") })
	for _, address := range []string{registryAt("10.9.0.1", local, storage), registryAt("10.9.0.1", "", local)} {
		if _, err := impatientStore(t).Pull(t.Context(), "docker://"+address+"/app", nil); fault.ClassOf(err) != denied {
			t.Errorf("a referral to the loopback gives %v", err)
		}
	}
}

func TestReferralsLeadOnlyOutwards(t *testing.T) {
	for host, want := range map[string][3]bool{
		"cdn.example": {true, true, true}, "198.51.100.1": {true, true, true},
		"10.0.0.1": {false, true, true}, "fd12::1": {false, true, true},
		"127.0.0.1": {false, false, true}, "::ffff:127.0.0.1": {false, false, true}, "0.0.0.0": {false, false, true},
		"169.254.1.1": {}, "fe80::1": {}, "127.1": {}, "0x7f000001": {},
	} {
		if got := [3]bool{public.mayReferTo(host), private.mayReferTo(host), loopback.mayReferTo(host)}; got != want {
			t.Errorf("%s may be named from the three zones: %v, want %v", host, got, want)
		}
	}
}
