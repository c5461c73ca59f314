//go:build !guest

package integration_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

type appInstance struct {
	Handle, State, Reason string
	HostPort              int    `json:"host_port"`
	MemoryLimit           uint64 `json:"memory_limit_bytes"`
}

// appCtl runs an app command that must succeed.
func appCtl(t *testing.T, h *harness.Host, args ...string) string {
	t.Helper()
	result := h.Ctl(append([]string{"app"}, args...)...)
	if result.Status != 0 {
		t.Fatalf("app %q: %v", args, result)
	}
	return result.Stdout
}

func appJSON(t *testing.T, h *harness.Host, args ...string) (instances []appInstance) {
	t.Helper()
	mustDo(t, json.Unmarshal([]byte(appCtl(t, h, append(args, "--json")...)), &instances))
	return instances
}

func (i appInstance) url(h *harness.Host) string {
	return fmt.Sprintf("http://%s:%d/", h.IP, i.HostPort)
}

func TestAppLife(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.container_grace_time", 0))
	dir := deaDirectory(t, "Procfile", "worker: false\r\nweb: sh serve\r\n", "app/unrelated", "",
		"serve", `echo "$GREETING $CF_INSTANCE_INDEX" >index.html; printf 'up \033[2J\n'; `+deaServe)
	instances := appJSON(t, h, "start", "--name", "site", dir, "--instances", "2", "--memory", "64M", "--env", "GREETING=a,b=$HOME 'c'")

	h.Restart()
	// Once this one is reaped, the instances would have been too.
	h.Ctl("create")
	harness.WaitFor(t, "the grace time to pass", func() bool { return h.Ctl("ps", "-q").Stdout == "site-0\nsite-1\n" })
	for n, i := range instances {
		mustDo(t, checkPage(h, i.url(h), fmt.Sprintf("a,b=$HOME 'c' %d\n", n)))
	}
	listed := appJSON(t, h, "list")
	if want := (appInstance{"site-1", "running", "", instances[1].HostPort, 64 << 20}); len(listed) != 2 || listed[1] != want {
		t.Errorf("the list is %+v, want %+v last", listed, want)
	}
	copyExpect(t, appCtl(t, h, "logs", "site"), `site-0 | up \x1b[2J`+"\n"+`site-1 | up \x1b[2J`+"\n")

	if again := h.Ctl("app", "start", "--name", "site", dir); again.Status == 0 || !strings.Contains(again.Stderr, "app stop site") {
		t.Errorf("a second start: %v", again)
	}
	copyExpect(t, appCtl(t, h, "stop", "site"), "site-0 stopped\nsite-1 stopped\n")
	copyExpect(t, appCtl(t, h, "list", "--json"), "[]\n")
	mustList(t, h)
}

func TestAppFromAURLOnAnImage(t *testing.T) {
	h, dir := harness.Start(t), harness.TempDir(t)
	mustDo(t, must(layout.Write(dir, empty.Index))(t).AppendImage(
		imageOn(t, h, nil, `mkdir -p opt/bin; printf '#!/bin/sh\necho $FROM >index.html; `+deaServe+`' >opt/bin/serve; chmod +x opt/bin/serve`)))
	droplet, listener := deaArchive(t, h, "staging_info.yml", "start_command: serve"), h.Outside.Listen("tcp", harness.OutsideIP+":80")
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, droplet) }))
	}()

	printed := strings.Fields(appCtl(t, h, "start", "--name", "api", "http://"+harness.OutsideIP+"/d.tgz", "--rootfs", "oci:"+dir))
	if len(printed) != 2 || printed[0] != "api-0" || must(h.Get(printed[1]))(t) != "the image\n" {
		t.Errorf("app start printed %q", printed)
	}
}

func TestAppLogsFollowUntilACrash(t *testing.T) {
	h := harness.Start(t)
	appCtl(t, h, "start", "--name", "job", harness.TempDir(t), "--no-health-check",
		"--command", "echo one; until [ -e /tmp/go ]; do sleep 0.05; done; printf two >&2; exit 4")
	follow := h.Command("wardenctl", "app", "logs", "-f", "job")
	lines := bufio.NewScanner(must(follow.StdoutPipe())(t))
	mustDo(t, follow.Start())
	expect := func(want string) {
		t.Helper()
		if !lines.Scan() || lines.Text() != want {
			t.Fatalf("the next line is %q, want %q", lines.Text(), want)
		}
	}
	expect("one")
	h.Restart()
	must(h.Client().Spawn(h.Context(), &proto.SpawnRequest{Handle: new("job-0"), Script: new("touch /tmp/go")}))(t)
	expect("two")
	mustDo(t, follow.Wait())

	for range 2 { // reading the logs does not use them up
		if logs := h.Ctl("app", "logs", "job"); logs.Stdout != "one\ntwo\n" || !strings.Contains(logs.Stderr, "job-0 has crashed: exit status 4") {
			t.Errorf("app logs: %v", logs)
		}
	}
	if listed := appJSON(t, h, "list", "job"); len(listed) != 1 || listed[0].State != "crashed" || listed[0].Reason != "exit status 4" {
		t.Errorf("the list is %+v", listed)
	}
	appCtl(t, h, "stop", "job")
	mustList(t, h)
}

func TestAppFailuresLeaveNoInstance(t *testing.T) {
	h, dir := harness.Start(t, onBusybox(t)), harness.TempDir(t)
	start := func(args ...string) []string { return append([]string{"app", "start", "--name", "site", dir}, args...) }
	for want, args := range map[string][]string{
		"  | no luck\nwardenctl: site-2: check its health: the app ended before it was healthy: exit status 5": start("--instances", "3",
			"--command", `if [ $CF_INSTANCE_INDEX = 2 ]; then sleep 0.5; echo no luck; exit 5; fi; `+deaServe),
		"must listen on 0.0.0.0:$PORT": start("--timeout", "0.5", "--command", "exec httpd -f -p 127.0.0.1:$PORT"),
		"give the command":             start(),
		"is not KEY=VALUE":             start("--env", "A;B=1"),
		"want 1 to 4096":               start("--instances", "0"),
		"the app's name":               start("--name", "a b"),
		"want --name":                  {"app", "start", dir},
		"no such file":                 {"app", "start", "--name", "site", dir + "/absent"},
		`no app is named "site"`:       {"app", "logs", "site"},
		`no app is named ""`:           {"app", "stop", ""},
	} {
		if result := h.Ctl(args...); result.Status != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
			t.Errorf("%q: %v, want %q", args, result, want)
		}
		mustList(t, h)
	}

	interrupted := h.Command("wardenctl", start("--instances", "2", "--command", "exec sleep 1000")...)
	mustDo(t, interrupted.Start())
	harness.WaitFor(t, "the start to begin", func() bool { return len(appJSON(t, h, "list")) == 2 })
	mustDo(t, interrupted.Process.Signal(syscall.SIGINT))
	mustFail(t, interrupted.Wait(), "exit status 130")
	mustList(t, h)
}
