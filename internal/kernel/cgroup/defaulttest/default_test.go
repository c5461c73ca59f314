// Package defaulttest tests the default parent. Unlike the other kernel tests it
// runs unconfined, because confinement hides systemd. So it changes nothing,
// except in the throwaway guest of make test-vm.
package defaulttest

import (
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"github.com/opencontainers/cgroups/systemd"

	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestDefaultParent(t *testing.T) {
	want := "warden/abc"
	if testhost.Unified() {
		want = "/warden/abc"
		if systemd.IsRunningSystemd() {
			want = "/machine.slice/warden-*.scope/abc"
		}
	}
	got := open(t).Group("abc").Path
	if ok, _ := path.Match(want, got); !ok {
		t.Fatalf("got %s, want %s", got, want)
	}
	if os.Getenv("WARDEN_TEST_GUEST") != "" {
		t.Run("scope", testScope)
	}
}

func testScope(t *testing.T) {
	first := open(t)
	must(t, first.Prepare())
	g := first.Group("abc")
	unit := path.Base(path.Dir(g.Path))
	sleeper := startIn(t, g, "sleep 1000")
	must(t, g.SetMemory(16<<20))
	must(t, g.SetShares(256))
	must(t, g.SetPids(50))
	if startIn(t, g, "dd if=/dev/zero of=/dev/null bs=256M count=1").Wait() == nil {
		t.Error("the memory limit does not bind")
	}

	// Neither that kill, a reload, the server's exit nor the holder's death
	// may cost a container its processes or its limits.
	systemctl(t, "daemon-reload")
	first.Close()
	must(t, first.Group("holder").Kill(t.Context(), 0))
	second := open(t)
	must(t, second.Prepare())
	must(t, second.Prepare())
	if limit, err := g.Memory(); limit != 16<<20 || !g.Holds(sleeper.Process.Pid) {
		t.Errorf("limit %d, %v; holds its process: %v", limit, err, g.Holds(sleeper.Process.Pid))
	}
	must(t, g.Remove(t.Context()))
	_ = sleeper.Wait()
	if got := systemctl(t, "show", "--value", "-p", "ActiveState,Delegate,TasksMax", unit); !strings.Contains(got, "\nactive\n") ||
		!strings.Contains(got, "\nyes\n") || !strings.Contains(got, "\ninfinity\n") {
		t.Errorf("with no container the scope is %q", got)
	}

	// A quick restart meets a scope that systemd has yet to collect.
	for range 5 {
		second.Close()
		must(t, second.Prepare())
	}
	second.Close()
	for deadline := time.Now().Add(time.Minute); strings.Contains(systemctl(t, "list-units", "--all"), unit); {
		if time.Now().After(deadline) {
			t.Fatal("the scope outlives the server")
		}
	}
}

func open(t *testing.T) *cgroup.Parent {
	t.Helper()
	p, err := cgroup.OpenParent("", "/a/depot/that/no/server/has")
	must(t, err)
	return p
}

func startIn(t *testing.T, g cgroup.Group, command string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", "kill -STOP $$; exec "+command)
	must(t, cmd.Start())
	_, err := syscall.Wait4(cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	must(t, err)
	m, err := manager.New(&cgroups.Cgroup{Path: g.Path, Resources: &cgroups.Resources{}})
	must(t, err)
	must(t, m.Apply(cmd.Process.Pid))
	must(t, cmd.Process.Signal(syscall.SIGCONT))
	return cmd
}

func systemctl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("systemctl", args...).Output()
	must(t, err)
	return "\n" + string(output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
