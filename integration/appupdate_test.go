//go:build !guest

package integration_test

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/integration/harness"
)

// steadyLoad sends requests to port 80 from the outside, each on a new connection,
// until stop is called. That fails the test if any did, and counts the answers.
func steadyLoad(t *testing.T, h *harness.Host) (stop func() map[string]int) {
	const clients, pause, maxRequests = 3, 20 * time.Millisecond, 20_000
	var mu sync.Mutex
	var all sync.WaitGroup
	answers, failures, done := map[string]int{}, []string{}, make(chan struct{})
	for range clients {
		all.Go(func() {
			for range maxRequests {
				page, err := h.Outside.Get("http://" + h.IP + "/")
				mu.Lock()
				if answers[strings.TrimSpace(page)]++; err != nil {
					failures = append(failures, fmt.Sprint(time.Now().Format(time.StampMilli), " ", err))
				}
				mu.Unlock()
				select {
				case <-done:
					return
				case <-time.After(pause):
				}
			}
		})
	}
	stop = sync.OnceValue(func() map[string]int {
		close(done)
		if all.Wait(); len(failures) > 0 {
			t.Errorf("%d requests failed, first:\n%s", len(failures), strings.Join(failures[:min(len(failures), 10)], "\n"))
		}
		t.Logf("requests for each answer: %v", slices.Collect(maps.Values(answers)))
		return answers
	})
	t.Cleanup(func() { stop() })
	return stop
}

// appUntil starts an app command, and returns once it has printed a line with the text.
func appUntil(t *testing.T, h *harness.Host, text string, args ...string) *exec.Cmd {
	t.Helper()
	command := h.Command("wardenctl", append([]string{"app"}, args...)...)
	lines := bufio.NewScanner(must(command.StderrPipe())(t))
	mustDo(t, command.Start())
	for printed := ""; !strings.Contains(lines.Text(), text); printed += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("app %q ended with %v before it printed %q:\n%s", args, command.Wait(), text, printed)
		}
	}
	return command
}

func killCommand(t *testing.T, command *exec.Cmd) {
	t.Helper()
	mustDo(t, command.Process.Kill())
	mustFail(t, command.Wait(), "killed")
}

func TestAppLosesNoRequest(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	one, two := shopImage(t, h, r, "1", "one"), shopImage(t, h, r, "2", "two")
	appCtl(t, h, "start", "--name", "web", "--image", one, "--instances", "3", "--port", "80", "--health-path", "/up", "--restart", "always")
	stop := steadyLoad(t, h)

	appCtl(t, h, "scale", "web", "5")
	appCtl(t, h, "scale", "web", "2")
	appCtl(t, h, "update", "web", "--image", two)
	appFails(t, h, "  | shop sick is starting", "update", "web", "--image", shopImage(t, h, r, "3", "sick"), "--timeout", "2")
	h.Kill()
	must(shopAnswers(h, 20))(t)
	h.Start()
	appCtl(t, h, "restart", "web")

	answers := stop()
	if answers["one 0"] == 0 || answers["two 0"] == 0 || answers["sick 0"] > 0 {
		t.Errorf("the answers were %v", answers)
	}
	mustDo(t, checkShop(h, "two 0", "two 1"))
	// Neither the failed update nor the restart counts as one to roll back.
	appCtl(t, h, "rollback", "web")
	mustDo(t, checkShop(h, "one 0", "one 1"))
}

func TestAppUpdateIsFinishedByRepeatingIt(t *testing.T) {
	t.Parallel()
	h, two := harness.Start(t, onBusybox(t)), shopDroplet(t, "two")
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "-i", "2", "--port", "80", "--health-path", "/up")
	stop := steadyLoad(t, h)

	first := appUntil(t, h, "starting (1 of 2)", "update", "web", two)
	mustDo(t, first.Process.Signal(syscall.SIGSTOP))
	for _, args := range [][]string{{"update", "web", "-e", "A=1"}, {"scale", "web", "1"}, {"stop", "web"}} {
		appFails(t, h, "another command is changing it", args...)
	}
	killCommand(t, first)
	killCommand(t, appUntil(t, h, "web-0-g2: healthy", "update", "web", two))
	appFails(t, h, "was interrupted", "restart", "web")

	last := appUntil(t, h, "web-1-g2: healthy", "update", "web", two)
	h.Kill()
	mustFail(t, last.Wait(), "exit status")
	h.Start()
	appCtl(t, h, "update", "web", two)
	appCtl(t, h, "update", "web", two)
	mustList(t, h, "web-0-g2", "web-1-g2")

	killCommand(t, appUntil(t, h, "web-0-g2: stopped", "rollback", "web"))
	appCtl(t, h, "rollback", "web")
	// An update that was interrupted is rolled back, and not the one before it.
	killCommand(t, appUntil(t, h, "web-0-g3: stopped", "update", "web", shopDroplet(t, "three")))
	appCtl(t, h, "rollback", "web")
	stop()
	mustDo(t, checkShop(h, "one 0", "one 1"))
}

func TestAppUpdateAfterAKillDuringACreate(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "--port", "80", "--restart", "always")
	// The server goes on with a Create whose client has gone, and this one waits for iptables.
	gate := harness.TempDir(t)
	h.Shim("iptables-restore", "cd "+gate+`; cat >$$
		if grep -q to-destination $$; then : >reached; until [ -e open ]; do sleep 0.05; done; fi
		exec $REAL "$@" <$$`)
	h.Restart()
	first := appUntil(t, h, "web-0-g2: starting", "update", "web", "-e", "A=1")
	harness.WaitFor(t, "the Create to reach iptables", func() bool { _, err := os.Stat(gate + "/reached"); return err == nil })
	killCommand(t, first)
	second := appUntil(t, h, "web-0-g2: starting", "update", "web", "-e", "A=1")
	mustDo(t, os.WriteFile(gate+"/open", nil, 0o644))
	mustDo(t, second.Wait())
	mustList(t, h, "web-0-g2")
}

func TestAppKeepsWhatAnUpdateDoesNotName(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	droplet := deaDirectory(t, "Procfile", `web: echo "$A $B $C $(cat name) $(cat /data/log)" >index.html; echo -n x >>/data/log; `+deaServe, "name", "first")
	appCtl(t, h, "start", "--name", "web", droplet, "--port", "80", "-e", "A=1", "-e", "B=\xff", "-e", "C=3", "--memory", "64M", "--mount", "log:/data")
	mustDo(t, os.RemoveAll(droplet))

	appCtl(t, h, "update", "web", "-e", "A=2", "--remove-env", "C")
	mustDo(t, checkShop(h, "2 \xff  first x"))
	appCtl(t, h, "scale", "web", "0")
	mustList(t, h)
	h.Restart()
	appCtl(t, h, "rollback", "web")
	if listed := appJSON(t, h, "scale", "web", "1"); len(listed) != 1 || listed[0].MemoryLimit != 64<<20 {
		t.Errorf("the instances are %+v", listed)
	}
	mustDo(t, checkShop(h, "1 \xff 3 first xx"))

	// The server has the record and two droplets, however many there have been.
	for _, version := range []string{"two", "three"} {
		appCtl(t, h, "update", "web", shopDroplet(t, version))
	}
	if files := appFiles(h); len(files) != 4 {
		t.Errorf("the server has %q", files)
	}
}

func TestAppGoesBackWhenALaterInstanceFails(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	appCtl(t, h, "start", "--name", "web", shopDroplet(t, "one"), "-i", "2", "--port", "80", "-e", "FAIL_AT=3")
	stop := steadyLoad(t, h)
	appFails(t, h, "web-1-g2: check its health: the app ended before it was healthy: exit status 4", "update", "web", shopDroplet(t, "two"), "-e", "FAIL_AT=1")
	appFails(t, h, "exit status 4", "scale", "web", "4")
	stop()
	mustDo(t, checkShop(h, "one 0", "one 1"))

	appFails(t, h, "  | gone\nwardenctl: web-0-g4: check its health: it did not stay healthy", "update", "web", "--no-health-check", "-c", "echo gone")
	appFails(t, h, "nothing to roll back to", "rollback", "web")
	appFails(t, h, "no instance 2", "restart", "web", "2")
	mustDo(t, checkShop(h, "one 0", "one 1"))
}

func TestAppUpdateFollowsAMovedTag(t *testing.T) {
	t.Parallel()
	h, r := imageHost(t)
	latest := shopImage(t, h, r, "latest", "one")
	appCtl(t, h, "start", "--name", "web", "--image", latest, "--port", "80")
	appCtl(t, h, "update", "web", "--image", latest)
	mustList(t, h, "web-0")
	appCtl(t, h, "update", "web", "--image", shopImage(t, h, r, "latest", "two"))
	mustDo(t, checkShop(h, "two 0"))
}

func TestAppWithoutADefinition(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t), harness.Set("server.disabled_features", []string{"app-files"}))
	appCtl(t, h, "start", "--name", "old", shopDroplet(t, "one"))
	appFails(t, h, "app-files", "scale", "old", "2")

	h.Restart(harness.Set("server.disabled_features", []string{}))
	must(deaAgent(h, dea.Options{}).Start(h.Context(), dea.App{Name: "library", Droplet: shopDroplet(t, "one")}))(t)
	for _, name := range []string{"old", "library"} {
		appFails(t, h, "no stored definition", "update", name, "-e", "A=1")
		copyExpect(t, appCtl(t, h, "logs", name), "shop one is starting\n")
		copyExpect(t, appCtl(t, h, "stop", name), name+"-0 stopped\n")
	}
	appFails(t, h, `no app is named "old"`, "scale", "old", "2")
}
