//go:build !guest

package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
)

func TestConfigAsDeployedRunsContainers(t *testing.T) {
	dir := harness.TempDir(t)
	h := harness.New(t)
	sample := string(must(os.ReadFile(filepath.Join(harness.Checkout(), "internal/config/testdata/deployed.yml")))(t))
	text := strings.NewReplacer("/srv/run/warden.sock", h.Socket, "/srv/depot", h.Depot, "/srv/stacks/default", harness.Busybox(t),
		"/srv/run", dir, "/srv", dir, "  pidfile:", "  cgroup_parent: "+configCgroupParent(t, h)+"\r\n  pidfile:", "\n", "\r\n").Replace(sample)
	h.Configure(harness.ConfigText("\ufeff" + text + "colour: blue\r\n"))
	h.Start()

	c := h.Create(nil)
	if got, want := c.Output("id -u; cat /sys/class/net/w-*/mtu /sys/class/net/eth*/mtu 2>/dev/null; ulimit -n"), "\n1400\n8192\n"; !strings.HasPrefix(got, "3000") || !strings.HasSuffix(got, want) {
		t.Errorf("the job printed %q, want a uid from 30000 and %q", got, want)
	}
	if info := c.Info(); !strings.HasPrefix(info.GetContainerIp(), "10.200.4.") || info.DiskStat != nil {
		t.Errorf("Info is %v", info)
	}
	if mode := must(os.Stat(h.Socket))(t).Mode().Perm(); mode != 0o770 {
		t.Errorf("the socket's mode is %o", mode)
	}
	if pid := must(os.ReadFile(dir + "/warden.pid"))(t); strings.TrimSpace(string(pid)) != fmt.Sprint(h.Pid()) {
		t.Errorf("the pidfile holds %q, want %d", pid, h.Pid())
	}
	must(h.Get("http://127.0.0.1:2400/"))(t)
	log := string(must(os.ReadFile(dir + "/log/warden.log"))(t))
	for _, want := range []string{"serving", `unknown key \"colour\"`, c.Handle} {
		if !strings.Contains(log, want) {
			t.Errorf("the log file lacks %q:\n%s", want, log)
		}
	}
}

// configCgroupParent returns the harness's own choice, or null where it makes none.
func configCgroupParent(t *testing.T, h *harness.Host) string {
	for line := range strings.Lines(string(must(os.ReadFile(h.ConfigFile()))(t))) {
		if _, value, found := strings.Cut(line, "cgroup_parent:"); found {
			return strings.TrimSpace(value)
		}
	}
	return "~"
}

func TestConfigCheckOnlyValidates(t *testing.T) {
	h := harness.New(t)
	if result := h.Exec("wardend", "--check", "--config", h.ConfigFile()); result.Status != 0 || !strings.Contains(result.Stdout, "valid") {
		t.Errorf("a good file: %v", result)
	}
	if made, _ := os.ReadDir(h.Depot); len(made) > 0 || strings.Contains(h.Rules(), "warden-") {
		t.Errorf("the check made %v and the rules\n%s", made, h.Rules())
	}
	if _, err := os.Stat(h.Socket); err == nil {
		t.Error("the check made the socket")
	}

	h.Configure(harness.Set("network.mtu", "big"))
	const want = `network.mtu: got "big", want a whole number from 68 to 65535`
	if result := h.Exec("wardend", "--check", "--config", h.ConfigFile()); result.Status != 1 || !strings.Contains(result.Stderr, h.ConfigFile()) || !strings.Contains(result.Stderr, want) {
		t.Errorf("a wrong value: %v", result)
	}
	mustFail(t, h.TryStart(), want)
}

func TestConfigOverlapsAreReportedAtStart(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	h.Create(nil)
	h.Restart()
	if strings.Contains(h.Log(), "the network pool") {
		t.Errorf("a container's own route is reported:\n%s", h.Log())
	}
	mustDo(t, h.DestroyAll())

	h.Restart(harness.Set("server.warm_containers", 0), harness.Set("network.pool_network", "198.51.100.128/28"),
		harness.Set("port.pool_start_port", 40000), harness.Set("user.pool_start_uid", 65000))
	for _, want := range []string{"the route to 198.51.100.0/24", "ephemeral ports", "nobody"} {
		if !strings.Contains(h.Log(), want) {
			t.Errorf("the log lacks %q", want)
		}
	}
}
