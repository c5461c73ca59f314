//go:build !guest

package integration_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestRefusalsToStartAreOneLine(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	url := servePage(t, h, c, "unharmed")
	dir := harness.TempDir(t)
	wardend := filepath.Join(dir, "wardend") // where nobody can run it too
	h.Sh(`cp "$1" "$2" "$3"`, harness.Binary("wardend"), harness.Binary("warden-init"), dir)
	config := func(socket, depot string) string {
		path := filepath.Join(harness.TempDir(t), "warden.yml")
		text := "server:\n  unix_domain_path: " + socket + "\n  container_depot_path: " + depot + "\nhealth_check_server:\n  port: 0\n"
		mustDo(t, os.WriteFile(path, []byte(text), 0o644))
		return "--config=" + path
	}
	fresh := config(dir+"/socket", dir+"/depot")
	for want, argv := range map[string][]string{
		"not running as root":                  {"setpriv", "--reuid=65534", wardend, fresh},
		"iptables":                             {"env", "PATH=/nowhere", wardend, fresh},
		h.Socket + " is held by another":       {wardend, config(h.Socket, dir+"/depot")},
		"depot " + h.Depot + " is held by ano": {wardend, config(dir+"/socket", h.Depot)},
		"is not a socket":                      {wardend, config(wardend, dir+"/depot")},
		"another":                              {wardend, fresh},
	} {
		got := h.Exec(argv[0], argv[1:]...)
		if got.Status == 0 || strings.Count(got.Stderr, "\n") != 1 || !strings.Contains(got.Stderr, want) || !strings.Contains(got.Stderr, "; ") {
			t.Errorf("want one line with %q and a remedy, got %v", want, got)
		}
	}
	mustDo(t, checkPage(h, url, "unharmed"))
	mustList(t, h, c.Handle)
}

func TestDrain(t *testing.T) {
	dir := harness.TempDir(t)
	pidfile := filepath.Join(dir, "run", "warden.pid")
	h := harness.Start(t, onBusybox(t), harness.Set("server.pidfile", pidfile), harness.Set("server.unix_domain_permissions", "0777"))
	c := h.Create(nil)
	job := c.Spawn("exec sleep 1000")
	for _, signal := range []syscall.Signal{syscall.SIGUSR2, syscall.SIGTERM, syscall.SIGINT} {
		harness.WaitFor(t, "the pidfile", func() bool {
			text, _ := os.ReadFile(pidfile)
			return string(text) == strconv.Itoa(h.Pid())+"\n"
		})
		if mode := must(os.Stat(h.Socket))(t).Mode().Perm(); mode != 0o777 {
			t.Errorf("the socket's mode is %o", mode)
		}
		idle, linked, busy := h.Connect(), h.Connect(), h.Connect()
		mustPing(t, idle)
		mustPing(t, linked)
		linked.Send(&proto.LinkRequest{Handle: &c.Handle, JobId: &job})
		marker := filepath.Join(dir, "hanging")
		undo := h.Shim("iptables-restore", "touch "+marker+"; while [ -e "+marker+` ]; do sleep 0.05; done; exec "$REAL" "$@"`)
		busy.Send(&proto.NetInRequest{Handle: &c.Handle})
		harness.WaitFor(t, "the NetIn", func() bool { _, err := os.Stat(marker); return err == nil })

		h.Signal(signal)
		mustBeClosed(t, idle)
		mustBeClosed(t, linked)
		undo()
		mustDo(t, os.Remove(marker))
		if _, ok := busy.Receive().(*proto.NetInResponse); !ok {
			t.Errorf("%v: the request under way was not finished", signal)
		}
		if status := h.Wait(); status != 0 {
			t.Errorf("%v: status %d", signal, status)
		}
		for _, path := range []string{pidfile, h.Socket} {
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%v: %s is left", signal, path)
			}
		}
		h.Start()
	}
	if jobs := c.Info().GetJobIds(); len(jobs) != 1 {
		t.Errorf("the jobs are %v", jobs)
	}
}

func TestDispatchIsLoggedWithoutItsScript(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("logging.level", "all"))
	h.Create(&proto.CreateRequest{Handle: new("line\nbreak")}).Output("true top-secret")
	if log := h.Log(); strings.Contains(log, "top-secret") || !strings.Contains(log, `run handle="line\nbreak" took=`) {
		t.Errorf("the log is\n%s", log)
	}
}
