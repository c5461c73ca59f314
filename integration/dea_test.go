//go:build !guest

package integration_test

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// deaServe serves the app's directory from a busybox rootfs.
const deaServe = `exec httpd -f -p $PORT`

func deaAgent(h *harness.Host, options dea.Options) *dea.Agent {
	options.Dial = h.DialContext
	return dea.New(dea.Local(h.Client()), options)
}

// deaDirectory writes pairs of name and content, all executable.
func deaDirectory(t *testing.T, files ...string) string {
	dir := harness.TempDir(t)
	for file := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, file[0])
		mustDo(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(file[1]), 0o755)))
	}
	return dir
}

func deaArchive(t *testing.T, h *harness.Host, files ...string) string {
	path := harness.TempDir(t) + "/droplet.tgz"
	h.Sh(`tar czf "$1" -C "$2" .`, path, deaDirectory(t, files...))
	return path
}

func deaPage(t *testing.T, h *harness.Host, i *dea.Instance, path string) string {
	t.Helper()
	return must(h.Outside.Get(fmt.Sprintf("http://%s:%d/%s", h.IP, i.Port, path)))(t)
}

func TestDEAStartsAndStopsADroplet(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	reports := h.Outside.Listen("tcp", harness.OutsideIP+":8000")
	stopping := make(chan string, 1)
	go func() {
		_ = http.Serve(reports, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { stopping <- r.URL.Path }))
	}()

	const awkward = "it's \"$(touch /tmp/ran)\" `id` \\ $HOME\nsecond line \xff"
	var steps []dea.Step
	instance := must(deaAgent(h, dea.Options{}).Start(h.Context(), dea.App{
		Name: "web", Index: 2,
		Droplet: deaArchive(t, h,
			"staging_info.yml", "\ufeffdetected_buildpack: Static\r\nstart_command: sh run\r\n",
			"app/.profile.d/a.sh", "export PROFILE=read; cat",
			"app/run", `printf %s "$AWKWARD" >awkward; echo $PWD $HOME $TMPDIR $PROFILE $(umask) $PORT $VCAP_APP_PORT $VCAP_CONSOLE_PORT >facts; `+deaServe),
		Env:         []string{"AWKWARD=" + awkward, "WHO=web"},
		BeforeStart: "cat; echo before $WHO >>/app/hooks",
		AfterStart:  "wget -qO- http://127.0.0.1:$PORT/hooks >seen && cat seen >>/app/hooks",
		BeforeStop:  "wget -qO- http://" + harness.OutsideIP + ":8000/$WHO",
		Limits:      &proto.Limits{MemoryBytes: new(uint64(64 << 20)), DiskBytes: new(uint64(32 << 20))},
		Egress:      []*proto.NetOutRequest{{Network: new(harness.OutsideIP), Port: new(uint32(8000))}},
		Progress:    func(step dea.Step) { steps = append(steps, step) },
	}))(t)

	copyExpect(t, deaPage(t, h, instance, "awkward"), awkward)
	copyExpect(t, deaPage(t, h, instance, "hooks"), "before web\nbefore web\n")
	copyExpect(t, deaPage(t, h, instance, "facts"),
		fmt.Sprintf("/home/vcap/app /home/vcap/app /home/vcap/tmp read 0077 %d %[1]d %d\n", instance.Port, instance.ConsolePort))
	if want := []dea.Step{dea.StepCreate, dea.StepNetwork, dea.StepFetch, dea.StepExtract, dea.StepBeforeStart, dea.StepStart, dea.StepHealth, dea.StepAfterStart}; !slices.Equal(steps, want) {
		t.Errorf("the steps were %q", steps)
	}

	found := must(deaAgent(h, dea.Options{}).Instances(h.Context(), "web"))(t)
	if len(found) != 1 || found[0].Handle != "web-2" || found[0].State != dea.Running || found[0].Address() != instance.Address() || found[0].ConsolePort != instance.ConsolePort {
		t.Fatalf("another agent finds %+v, want %+v", found, instance)
	}
	if details := found[0].Info.GetDetails(); details.GraceTime != nil || details.GetLimits().GetMemoryBytes() != 64<<20 || details.GetLimits().GetDiskInodes() != 200_000 {
		t.Errorf("the container is %v", details)
	}
	waited := deaWait(h, instance)
	mustDo(t, found[0].Stop(h.Context()))
	mustDo(t, instance.Stop(h.Context()))
	if crash := waited(t); crash != nil || len(stopping) == 0 || <-stopping != "/web" {
		t.Errorf("Wait gives %+v, or before_stop did not run", crash)
	}
	mustList(t, h)

	must(deaAgent(h, dea.Options{}).Start(h.Context(), dea.App{Name: "web", Index: 2, Droplet: harness.TempDir(t), Command: deaServe}))(t)
	mustDo(t, instance.Stop(h.Context()))
	mustList(t, h, "web-2") // a later instance is not the old one's to stop
}

// deaWait begins a Wait and returns a function that ends it.
func deaWait(h *harness.Host, i *dea.Instance) func(*testing.T) *dea.Crash {
	var crash *dea.Crash
	var waiting errgroup.Group
	waiting.Go(func() (err error) {
		crash, err = i.Wait(h.Context())
		return err
	})
	return func(t *testing.T) *dea.Crash {
		t.Helper()
		mustDo(t, waiting.Wait())
		return crash
	}
}

func TestDEAFetchesAlongsideCreateAndCaches(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	var droplet atomic.Pointer[[]byte]
	publish := func(page string) []byte {
		droplet.Store(new(must(os.ReadFile(deaArchive(t, h, "startup", "#!/bin/sh\n"+deaServe, "index.html", page)))(t)))
		return *droplet.Load()
	}
	var downloads atomic.Int32
	containers := h.Client()
	blobstore := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content := *droplet.Load()
		tag := fmt.Sprintf(`"%x"`, sha1.Sum(content))
		if r.Header.Get("If-None-Match") != tag {
			downloads.Add(1)
		}
		// Nothing is sent until the containers exist, which they must not wait for.
		for handles := []string(nil); len(handles) < 3 && r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			handles, _ = containers.List(r.Context())
		}
		w.Header().Set("ETag", tag)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer blobstore.Close()
	options := dea.Options{CacheDir: harness.TempDir(t) + "/cache", BindDroplets: true}
	start := func(index int, checksum, page string, wantDownloads int32) {
		t.Helper()
		i := must(deaAgent(h, options).Start(h.Context(), dea.App{Name: "web", Index: index, Droplet: blobstore.URL, Checksum: checksum}))(t)
		if got := deaPage(t, h, i, ""); got != page || downloads.Load() != wantDownloads {
			t.Errorf("instance %d serves %q after %d downloads, want %q after %d", index, got, downloads.Load(), page, wantDownloads)
		}
	}

	publish("one")
	agent := deaAgent(h, options)
	var together errgroup.Group
	for index := range 3 {
		together.Go(func() error {
			_, err := agent.Start(h.Context(), dea.App{Name: "web", Index: index, Droplet: blobstore.URL})
			return err
		})
	}
	mustDo(t, together.Wait())
	start(3, "", "one", 1)
	sum := fmt.Sprintf("%X", sha256.Sum256(publish("two")))
	start(4, "", "two", 2)
	start(5, sum, "two", 3)
	blobstore.Close()
	options.BindDroplets = false
	start(6, "sha256:"+sum, "two", 3)
}

func TestDEAWaitsForTheStateFile(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	instance := must(deaAgent(h, dea.Options{}).Start(h.Context(), dea.App{
		Name: "worker", Droplet: deaDirectory(t, "droplet.yaml", `state_file: "it's.json"`),
		Command: `for state in STARTING RUNNING; do echo $state; echo "{\"state\": \"$state\"}" >"it's.json"; sleep 0.3; done; exec sleep 1000`,
	}))(t)
	var output strings.Builder
	harness.WaitFor(t, "the output", func() bool {
		output.Reset()
		return must(instance.Logs(h.Context(), &output, &output, false))(t) == "" && output.Len() > 0
	})
	copyExpect(t, output.String(), "STARTING\nRUNNING\n")
}

func TestDEAFailuresNameTheStepAndLeaveNothing(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	agent := deaAgent(h, dea.Options{CacheDir: harness.TempDir(t)})
	missing := httptest.NewServer(http.NotFoundHandler())
	defer missing.Close()
	plain, archive := deaDirectory(t, "index.html", "hello"), deaArchive(t, h, "index.html", strings.Repeat("hello", 1000))
	whole := must(os.ReadFile(archive))(t)

	for _, c := range []struct {
		app            dea.App
		step           dea.Step
		reason, output string
	}{
		{dea.App{Droplet: plain, Rootfs: "/no/such"}, dea.StepCreate, "rootfs /no/such not found", ""},
		{dea.App{Droplet: plain, Egress: []*proto.NetOutRequest{{}}}, dea.StepNetwork, "Please specify", ""},
		{dea.App{Droplet: missing.URL + "/d?signature=secret"}, dea.StepFetch, "/d: 404 Not Found", ""},
		{dea.App{Droplet: archive, Checksum: strings.Repeat("0", 40)}, dea.StepFetch, fmt.Sprintf("checksum is %x", sha1.Sum(whole)), ""},
		{dea.App{Droplet: plain + "/index.html"}, dea.StepExtract, "not a tar archive", ""},
		{dea.App{Droplet: deaDirectory(t, "cut", string(whole[:len(whole)-4])) + "/cut"}, dea.StepExtract, "unexpected EOF", ""},
		{dea.App{Droplet: plain, BeforeStart: "echo no >&2; exit 3"}, dea.StepBeforeStart, "exit status 3", "no\n"},
		{dea.App{Droplet: plain}, dea.StepStart, "no start_command", ""},
		{dea.App{Droplet: deaDirectory(t, "staging_info.yml", "start_command: [")}, dea.StepStart, "staging_info.yml: yaml", ""},
		{dea.App{Droplet: plain, Command: "echo out; echo err >&2; exit 7"}, dea.StepHealth, "exit status 7", "out\nerr\n"},
		{dea.App{Droplet: plain, Command: "exec sleep 1000", HealthTimeout: 300 * time.Millisecond}, dea.StepHealth, "nothing accepted a connection", ""},
		{dea.App{Droplet: plain, Command: "echo up; " + deaServe, AfterStart: "false"}, dea.StepAfterStart, "exit status 1", "up\n"},
	} {
		c.app.Name = "web"
		_, err := agent.Start(h.Context(), c.app)
		failure, ok := errors.AsType[*dea.StartError](err)
		if !ok || failure.Step != c.step || failure.Output != c.output || !strings.Contains(err.Error(), c.reason) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v (%#v), want %q in the step %q with the output %q", err, failure, c.reason, c.step, c.output)
		}
		mustList(t, h)
	}

	for _, at := range []dea.Step{dea.StepCreate, dea.StepExtract, dea.StepHealth} {
		ctx, cancel := context.WithCancel(h.Context())
		_, err := agent.Start(ctx, dea.App{Name: "web", Droplet: plain, Command: "exec sleep 1000", Progress: func(step dea.Step) {
			if step == at {
				cancel()
			}
		}})
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled at %q: %v", at, err)
		}
		mustList(t, h)
	}

	h.Create(&proto.CreateRequest{Handle: new("web-0")})
	_, err := agent.Start(h.Context(), dea.App{Name: "web", Droplet: plain})
	mustFail(t, err, "already exists")
	mustList(t, h, "web-0")
}

func TestDEAReportsCrashesAcrossRestarts(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	options := dea.Options{CrashDir: harness.TempDir(t) + "/crashes"}
	start := func(name, end string) *dea.Instance {
		return must(deaAgent(h, options).Start(h.Context(), dea.App{
			Name: name, Droplet: deaDirectory(t, "file", ""), NoHealthCheck: true, Limits: &proto.Limits{MemoryBytes: new(uint64(24 << 20))},
			Command: "echo early; echo own >../logs/own.log; until [ -e /tmp/go ]; do sleep 0.05; done; echo late >&2; " + end,
		}))(t)
	}
	waited := deaWait(h, start("hog", "exec tail /dev/zero"))
	start("quitter", "exit 9")
	h.Kill()
	h.Start()
	for _, handle := range []string{"hog-0", "quitter-0"} {
		must(h.Client().Spawn(h.Context(), &proto.SpawnRequest{Handle: &handle, Script: new("touch /tmp/go")}))(t)
	}
	check := func(crash *dea.Crash, reason string) {
		t.Helper()
		if crash == nil || crash.Reason != reason || crash.Output != "early\nlate\n" {
			t.Fatalf("the crash is %+v, want %q", crash, reason)
		}
		copyExpect(t, h.Sh(`cd "$1"; cat stdout.log stderr.log logs/own.log`, crash.LogDir), "early\nlate\nown\n")
	}
	check(waited(t), "out of memory")

	// This one ends unwatched, and is found by a new agent on a new server.
	var found []*dea.Instance
	harness.WaitFor(t, "the crash to show", func() bool {
		found = must(deaAgent(h, options).Instances(h.Context(), ""))(t)
		return len(found) == 1 && found[0].State == dea.Crashed
	})
	h.Restart()
	check(deaWait(h, found[0])(t), "exit status 9")
	mustList(t, h)
}
