package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// must returns a value that came with no error. A panic would hide the server's log.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func mustDo(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mustFail requires an error that contains want.
func mustFail(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

// mustRefuse requires an Error reply that contains want.
func mustRefuse(t *testing.T, reply proto.Payload, want string) *proto.ErrorResponse {
	t.Helper()
	refusal, ok := reply.(*proto.ErrorResponse)
	if !ok || !strings.Contains(refusal.GetMessage(), want) {
		t.Fatalf("got %T %.200v, want an Error with %q", reply, reply, want)
	}
	return refusal
}

func mustList(t *testing.T, h *harness.Host, want ...string) {
	t.Helper()
	c := h.Client()
	defer c.CloseIdle()
	got := must(c.List(h.Context()))(t)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("the handles are %q, want %q", got, want)
	}
}

// servePage has a busybox container serve text on a mapped port, and returns its URL.
func servePage(t *testing.T, h *harness.Host, c *harness.Container, text string) string {
	t.Helper()
	port, address := c.NetIn()
	c.Spawn(fmt.Sprintf("mkdir -p www && printf %%s %q >www/index.html && exec httpd -f -p %d -h www", text, port))
	url := "http://" + address
	harness.Eventually(t, func() error { return checkPage(h, url, text) })
	return url
}

func checkPage(h *harness.Host, url, want string) error {
	got, err := h.Outside.Get(url)
	if err == nil && got != want {
		return fmt.Errorf("%s says %q, want %q", url, got, want)
	}
	return err
}

func onBusybox(t *testing.T) harness.Option {
	return harness.Set("server.container_rootfs_path", harness.Busybox(t))
}

// ctlSays runs a shell line in which w is wardenctl, and requires its output to
// match a pattern from end to end. It returns the pattern's first group.
func ctlSays(t *testing.T, h *harness.Host, line, pattern string) string {
	t.Helper()
	got := h.Exec("sh", "-ec", `w() { wardenctl "$@"; }; exec 2>&1; `+line)
	match := regexp.MustCompile(`(?s)\A` + pattern + `\z`).FindStringSubmatch(got.Stdout)
	if got.Status != 0 || match == nil {
		t.Fatalf("%s\ngave status %d and\n%s\nwant\n%s", line, got.Status, got.Stdout, pattern)
	}
	return append(match, "")[1]
}

func noWarm() harness.Option { return harness.Set("server.warm_containers", 0) }

func mustPing(t *testing.T, conn *harness.Conn) {
	t.Helper()
	if reply, ok := conn.Call(&proto.PingRequest{}).(*proto.PingResponse); !ok {
		t.Fatalf("Ping got %v", reply)
	}
}

func awaitNoLeftovers(t *testing.T, h *harness.Host, id string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if left := slices.DeleteFunc(h.Leftovers(), func(line string) bool { return !strings.Contains(line, id) }); len(left) > 0 {
			return fmt.Errorf("left of %s: %q", id, left)
		}
		return nil
	})
}

func TestMainJob(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	droplet := harness.TempDir(t)
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		{SrcPath: &droplet, DstPath: &droplet, Mode: proto.CreateRequest_BindMount_RO.Enum()},
	}})
	if !regexp.MustCompile(`^[0-9a-v]{11}$`).MatchString(c.Handle) {
		t.Errorf("the handle is %q", c.Handle)
	}
	must(c.Client.LimitMemory(h.Context(), &proto.LimitMemoryRequest{Handle: &c.Handle, LimitInBytes: new(uint64(64 << 20))}))(t)
	must(c.Client.LimitCPU(h.Context(), &proto.LimitCpuRequest{Handle: &c.Handle, LimitInShares: new(uint64(256))}))(t)
	mustDo(t, os.WriteFile(filepath.Join(droplet, "page"), []byte("hello"), 0o644))
	url := servePage(t, h, c, c.Output("cat "+droplet+"/page"))
	mustDo(t, checkPage(h, url, "hello"))
	if rules := h.Rules(); !strings.Contains(rules, "--to-destination "+c.Info().GetContainerIp()) {
		t.Errorf("no DNAT rule in\n%s", rules)
	}

	c.Destroy()
	if checkPage(h, url, "hello") == nil {
		t.Error("the app is reachable after Destroy")
	}
	mustList(t, h)
	awaitNoLeftovers(t, h, c.Handle)
	if _, err := c.Client.Info(h.Context(), c.Handle); !errors.Is(err, client.ErrUnknownHandle) {
		t.Errorf("Info after Destroy: %v", err)
	}
}

func TestStartsWithNoConfig(t *testing.T) {
	h := harness.New(t, harness.NoConfig())
	h.Sh("ip route del default")
	h.Start()
	if got := h.Create(nil).Output("id -un"); strings.TrimSpace(got) != "vcap" {
		t.Errorf("jobs run as %q", got)
	}
	must(h.Get("http://127.0.0.1:2345/"))(t)
}

func TestHandlesAreAnyBytes(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	handles := []string{"../../etc", "a b\n\"c\"\\", "\xff\x00\xfe", strings.Repeat("x", 1024)}
	for _, handle := range handles {
		c := h.Create(&proto.CreateRequest{Handle: &handle})
		if path := c.Info().GetContainerPath(); filepath.Dir(path) != h.Depot || len(filepath.Base(path)) != 11 {
			t.Errorf("%q lives in %s", handle, path)
		}
	}
	h.Restart()
	mustList(t, h, handles...)
	conn := h.Connect()
	if refusal := mustRefuse(t, conn.Call(&proto.CreateRequest{Handle: &handles[0]}), ""); refusal.GetMessage() != "container with handle: ../../etc already exists." {
		t.Errorf("the refusal is %q", refusal.GetMessage())
	}
	mustRefuse(t, conn.Call(&proto.CreateRequest{Handle: new(strings.Repeat("x", 1025))}), "the limit is 1024")
}

func TestOneOfRacingCreatesGetsAHandle(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	cl, errs := h.Client(), make([]error, 6)
	var racers sync.WaitGroup
	for i := range errs {
		racers.Go(func() { _, errs[i] = cl.Create(h.Context(), &proto.CreateRequest{Handle: new("one")}) })
	}
	racers.Wait()
	if losers := slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(losers) != 5 {
		t.Errorf("the losers say %v", losers)
	}
	mustList(t, h, "one")
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.warm_containers", 0), harness.Set("network.pool_network", "10.254.0.0/30"))
	conn, source := h.Connect(), harness.TempDir(t)
	mount := func(source, target string) []*proto.CreateRequest_BindMount {
		return []*proto.CreateRequest_BindMount{{SrcPath: &source, DstPath: &target, Mode: proto.CreateRequest_BindMount_RO.Enum()}}
	}
	before := h.Leftovers()
	for want, req := range map[string]*proto.CreateRequest{
		"Source path for bind mount does not exist: /nowhere": {BindMounts: mount("/nowhere", "/mnt")},
		"rootfs /nowhere not found":                           {Rootfs: new("/nowhere")},
		"Could not acquire network":                           {Network: new("10.9.9.9")},
		"not an IPv4 address":                                 {Network: new("banana")},
		"too many bind mounts":                                {BindMounts: slices.Repeat(mount(source, "/mnt"), 257)},
		"/bin/busybox/below":                                  {BindMounts: mount(source, "/bin/busybox/below")},
		"memory":                                              {Limits: &proto.Limits{MemoryBytes: new(uint64(1))}},
		"7000":                                                {Mappings: slices.Repeat([]*proto.PortMapping{{HostPort: new(uint32(7000))}}, 2)},
	} {
		req.Handle = new("same")
		mustRefuse(t, conn.Call(req), want)
		for _, line := range h.Leftovers() {
			if kind, _, _ := strings.Cut(line, " "); !slices.Contains(before, line) && kind != "process" {
				t.Errorf("%s: left %s", want, line)
			}
		}
	}
	// The pool's only subnet, the handle and the port all came back.
	h.Create(&proto.CreateRequest{Handle: new("same"), Mappings: []*proto.PortMapping{{HostPort: new(uint32(7000))}}})
}

func TestPoolsAndWarmContainers(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.warm_containers", 2), harness.Set("network.pool_network", "10.254.0.0/28"))
	harness.WaitFor(t, "warm containers", func() bool { return strings.Count(h.Sh("ip -o link"), " w-") == 2 })
	mustList(t, h)
	create := func(req *proto.CreateRequest, wantIP string) *harness.Container {
		t.Helper()
		c := h.Create(req)
		if ip := c.Info().GetContainerIp(); wantIP != "" && ip != wantIP {
			t.Fatalf("the container is at %s, want %s", ip, wantIP)
		}
		return c
	}
	first := create(nil, "10.254.0.2")
	first.Output("touch mine")
	if ip, uid := first.Info().GetHostIp(), first.Output("id -u"); ip != "10.254.0.1" || strings.TrimSpace(uid) != "10000" {
		t.Errorf("the host is at %s and vcap is %s", ip, uid)
	}
	// Warm containers give way to a request for their subnet, and for another rootfs.
	create(&proto.CreateRequest{Network: new("10.254.0.7")}, "10.254.0.6")
	create(nil, "")
	create(&proto.CreateRequest{Rootfs: new(harness.NewBusybox(t))}, "")
	for _, req := range []*proto.CreateRequest{{}, {Network: new("10.254.0.2")}} {
		if refusal := mustRefuse(t, h.Connect().Call(req), ""); refusal.GetMessage() != "Could not acquire network" || refusal.GetData() == "" {
			t.Errorf("the refusal is %v", refusal)
		}
	}
	first.Destroy()
	if next := create(nil, "10.254.0.2"); next.Handle == first.Handle || next.Run("test -e mine").Status == 0 {
		t.Error("a container was used twice")
	}
}

func TestStop(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	start := func(trap string) (*harness.Container, uint32) {
		c := h.Create(nil)
		job := c.Spawn("trap '" + trap + "' TERM; touch ready; while :; do sleep 1000 & wait; done")
		harness.WaitFor(t, "the trap", func() bool { return c.Run("test -e ready").Status == 0 })
		return c, job
	}
	stop := func(c *harness.Container, background, kill bool) {
		mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle, Background: &background, Kill: &kill}))
	}
	expect := func(c *harness.Container, job, status uint32) {
		t.Helper()
		if res := c.Link(job); res.GetExitStatus() != status || res.GetInfo().GetState() != "stopped" {
			t.Errorf("status %d in state %s, want %d", res.GetExitStatus(), res.GetInfo().GetState(), status)
		}
	}

	stubborn, stubbornJob := start("")
	stop(stubborn, true, false)
	if info := stubborn.Info(); info.GetState() != "stopped" || len(info.GetJobIds()) != 1 {
		t.Errorf("a background Stop waited, or did nothing: %v", info)
	}
	polite, job := start("exit 7")
	stop(polite, false, false)
	if jobs := polite.Info().GetJobIds(); len(jobs) > 0 {
		t.Errorf("jobs %v run after Stop", jobs)
	}
	stop(polite, false, false)
	expect(polite, job, 7)
	killed, job := start("exit 7")
	stop(killed, false, true)
	expect(killed, job, 255)
	expect(stubborn, stubbornJob, 255)

	conn := h.Connect()
	for _, req := range []proto.Payload{
		&proto.SpawnRequest{Handle: &polite.Handle, Script: new("true")}, &proto.RunRequest{Handle: &polite.Handle, Script: new("true")},
		&proto.NetInRequest{Handle: &polite.Handle}, &proto.NetOutRequest{Handle: &polite.Handle, Port: new(uint32(1))},
		&proto.CopyInRequest{Handle: &polite.Handle, SrcPath: new("/etc/hosts"), DstPath: new("x")},
	} {
		mustRefuse(t, conn.Call(req), "Container state must be one of 'active', current state is 'stopped'")
	}
}

func TestDestroyAnswersPendingWaiters(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	job := c.Spawn("trap 'echo bye; exit 3' TERM; echo hi; sleep 1000 & wait")
	runner, streamer := h.Connect(), h.Connect()
	runner.Send(&proto.RunRequest{Handle: &c.Handle, Script: new("exec sleep 1000")})
	streamer.Send(&proto.StreamRequest{Handle: &c.Handle, JobId: &job})
	output := streamer.Receive().(*proto.StreamResponse).GetData()
	harness.WaitFor(t, "the Run", func() bool { return len(c.Info().GetJobIds()) == 2 })
	c.Destroy()

	if res, _ := runner.Receive().(*proto.RunResponse); res.GetExitStatus() != 255 || res.GetInfo().GetMemoryStat() == nil {
		t.Errorf("the Run got %v", res)
	}
	var res *proto.StreamResponse
	for res.GetInfo() == nil {
		res = streamer.Receive().(*proto.StreamResponse)
		output += res.GetData()
	}
	if output != "hi\nbye\n" || res.GetExitStatus() != 3 {
		t.Errorf("the Stream got %q and status %d", output, res.GetExitStatus())
	}
}
