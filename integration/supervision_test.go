//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// mainEvents are a container's events, but for the ends of its other jobs.
type mainEvents struct {
	t    *testing.T
	next func() (*proto.EventsResponse, error)
}

func watchMain(t *testing.T, h *harness.Host, handle string) mainEvents {
	subscription := must(h.Client().Events(h.Context(), &proto.EventsRequest{Handle: &handle}))(t)
	t.Cleanup(func() { _ = subscription.Close() })
	return mainEvents{t, subscription.Next}
}

// expect takes each event as its type, and the exit code, state and health that it has.
func (e mainEvents) expect(want ...string) {
	e.t.Helper()
	for len(want) > 0 {
		event := must(e.next())(e.t)
		if event.GetType() == "exit" && event.Main == nil {
			continue
		}
		got := event.GetType()
		if event.Exit != nil {
			got += fmt.Sprint(" ", event.GetExit().GetCode())
		}
		if got = strings.TrimSpace(got + " " + event.GetMain().GetState() + " " + event.GetMain().GetHealth()); got != want[0] {
			e.t.Fatalf("got the event %q, want %q", got, want)
		}
		want = want[1:]
	}
}

// countRuns makes $n the number of this run of a main process.
const countRuns = `echo >>/runs; n=$(wc -l </runs); echo run $n; `

func TestRestartPolicies(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	events := watchMain(t, h, "retried")
	launchScript(t, h, "retried", countRuns+"[ $n = 3 ]", "--restart", "on-failure")
	events.expect("create", "exit 1 restarting", "restart running", "exit 1 restarting", "restart running", "exit 0 exited", "stop")
	awaitPs(t, h, "retried", "stopped (2 restarts, exit 0)")
	awaitMainLog(t, h, "retried", "run 1\nrun 2\nrun 3\n")

	launchScript(t, h, "limited", "exit 5", "--restart", "on-failure:1")
	awaitPs(t, h, "limited", "stopped (1 restart, exit 5)")

	once := launchScript(t, h, "once", "sleep 1000 & exit 2")
	awaitPs(t, h, "once", "stopped (exit 2)")
	harness.WaitFor(t, "what it left to be ended", func() bool {
		return !slices.ContainsFunc(h.Procs(), func(pid int) bool {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // It may have gone.
			return string(name) == "sleep\n"
		})
	})
	if grace := must(once.Client.SetGraceTime(h.Context(), &proto.SetGraceTimeRequest{Handle: &once.Handle}))(t); !grace.GetNeverReap() {
		t.Errorf("its grace time is %v", grace)
	}
	_, err := once.Client.SetGraceTime(h.Context(), &proto.SetGraceTimeRequest{Handle: &once.Handle, GraceTime: new(uint32(1))})
	mustFail(t, err, "never reaped")
}

func TestInitRestartsWithNoServer(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	shared := harness.TempDir(t)
	h.Sh(`chmod 777 "$1"`, shared)
	const await = "until [ -e /shared/go ]; do sleep 0.02; done; "
	launchScript(t, h, "always", await+countRuns+"[ $n = 3 ] || exit 0; touch /shared/third; sleep 1000", "--restart", "always", "-v", shared+":/shared:rw")
	launchScript(t, h, "once", await+"exit 6", "-v", shared+":/shared")
	h.Kill()
	h.Sh(`touch "$1/go"; until [ -e "$1/third" ]; do sleep 0.02; done`, shared)
	h.Start()
	awaitPs(t, h, "always", "active (2 restarts, last: exit 0)")
	awaitPs(t, h, "once", "stopped (exit 6)")
}

func TestStopStartAndRestartOfAMainProcess(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := launchScript(t, h, "app", countRuns+"exec sleep 1000", "--restart", "always")
	awaitMainLog(t, h, "app", "run 1\n")
	events := watchMain(t, h, "app")
	ctlOK(t, h, "restart", "app")
	events.expect("exit 143 exited", "stop", "start")
	awaitMainLog(t, h, "app", "run 1\nrun 2\n")
	awaitPs(t, h, "app", "active")

	ctlOK(t, h, "pause", "app")
	ctlOK(t, h, "stop", "app", "--kill")
	awaitPs(t, h, "app", "stopped (exit 137)")
	ctlOK(t, h, "start", "app")
	awaitMainLog(t, h, "app", "run 1\nrun 2\nrun 3\n")

	killInit(t, h, c)
	awaitPs(t, h, "app", "stopped (lost)")
	ctlOK(t, h, "start", "app")
	awaitMainLog(t, h, "app", "run 1\nrun 2\nrun 3\nrun 4\n")

	c.RunAsRoot("rm /bin/sh")
	if result := h.Ctl("restart", "app"); result.Status == 0 || !strings.Contains(result.Stderr, "sh") {
		t.Errorf("a restart without the program: %v", result)
	}
	awaitPs(t, h, "app", "stopped (exit 143)")

	launchScript(t, h, "deaf", "trap '' TERM; echo ready; sleep 1000", "--restart", "always")
	awaitMainLog(t, h, "deaf", "ready\n")
	if result := h.Ctl("stop", "deaf", "--timeout", "1"); result.Status != 0 || !strings.Contains(result.Stderr, "was killed") {
		t.Errorf("stop: %v", result)
	}
	awaitPs(t, h, "deaf", "stopped (exit 137)")

	looping := launchScript(t, h, "looping", "exit 1", "--restart", "always")
	harness.WaitFor(t, "a pause between runs", func() bool { return looping.Info().GetMain().GetState() == "restarting" })
	ctlOK(t, h, "stop", "looping")
	if main := looping.Info().GetMain(); main.GetState() != "exited" {
		t.Errorf("after a Stop between two runs: %v", main)
	}
}

func TestStopThatACrashCutShortEndsTheRestarts(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := launchScript(t, h, "looping", "exit 1", "--restart", "always")
	snapshot := filepath.Join(c.Info().GetContainerPath(), "snapshot.json")
	h.Kill()
	h.Sh(`sed -i 's/"active"/"stopped"/' "$1"`, snapshot)
	h.Start()
	harness.WaitFor(t, "the last run", func() bool { return c.Info().GetMain().GetState() == "exited" })
}

func TestLaunchedContainersAfterAReboot(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	const serve = countRuns + "exec sleep 1000"
	for handle, policy := range map[string]string{"always": "always", "failure": "on-failure", "no": "no", "held": "always", "paused": "always", "broken": "always"} {
		launchScript(t, h, handle, serve, "--restart", policy, "-w", "/work")
		awaitMainLog(t, h, handle, "run 1\n")
	}
	launchScript(t, h, "finished", countRuns, "--restart", "on-failure")
	launchScript(t, h, "volatile", serve, "--rm")
	awaitPs(t, h, "finished", "stopped (exit 0)")
	ctlOK(t, h, "stop", "held")
	ctlOK(t, h, "pause", "paused")
	h.Container("always").RunAsRoot("rmdir /work")
	killInit(t, h, h.Container("broken"))

	h.Reboot()
	h.Start()
	for _, handle := range []string{"always", "failure", "paused", "broken"} {
		awaitPs(t, h, handle, "active")
		awaitMainLog(t, h, handle, "run 1\nrun 2\n")
	}
	awaitGone(t, h, "volatile")
	for handle, state := range map[string]string{"no": "stopped (lost)", "held": "stopped (exit 143)", "finished": "stopped (exit 0)"} {
		awaitPs(t, h, handle, state)
		awaitMainLog(t, h, handle, "run 1\n")
		ctlOK(t, h, "start", handle)
		awaitMainLog(t, h, handle, "run 1\nrun 2\n")
	}
}

func TestLaunchedContainerOutlivesALackOfMemory(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	const hog = "dd if=/dev/zero of=/dev/null bs=128M count=1"
	launchScript(t, h, "app", "exec sleep 1000", "-m", "32M")
	events := watchMain(t, h, "app")
	if result := h.Ctl(strings.Fields("exec app -- " + hog)...); result.Status != 137 {
		t.Errorf("the process that took too much: %v", result)
	}
	events.expect("out-of-memory")
	awaitPs(t, h, "app", "active")

	launchScript(t, h, "again", countRuns+"[ $n = 1 ] && exec "+hog+"; sleep 1000", "-m", "32M", "--restart", "on-failure")
	awaitPs(t, h, "again", "active (1 restart, last: out of memory)")
	launchScript(t, h, "early", "exec "+hog, "-m", "32M")
	awaitPs(t, h, "early", "stopped (out of memory)")
	strict := launchScript(t, h, "strict", hog+"; sleep 1000", "-m", "32M", "--on-oom", "stop", "--restart", "always")
	limitsAwaitStopped(t, strict)
	limitsWantEvent(t, strict.Info(), "out of memory")

	ctlOK(t, h, "create", "plain", "-m", "32M", "--on-oom", "kill")
	copyExpect(t, h.Container("plain").Output(hog+" 2>/dev/null; echo $?"), "137\n")
	awaitPs(t, h, "plain", "active")
}

func TestTheNextServerKnowsHowAPausedMainProcessFared(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	launchScript(t, h, "app", countRuns+"[ $n = 1 ] && exec dd if=/dev/zero of=/dev/null bs=128M count=1; sleep 1000",
		"-m", "32M", "--restart", "always", "--health-cmd", "true", "--health-interval", "50ms")
	const fared = " (healthy, 1 restart, last: out of memory)"
	awaitPs(t, h, "app", "active"+fared)
	ctlOK(t, h, "pause", "app")
	before := h.Container("app").Info().GetMain().String()
	h.Kill()
	h.Start()
	copyExpect(t, h.Container("app").Info().GetMain().String(), before)
	ctlOK(t, h, "resume", "app")
	h.Container("app").Output("true") // Init has reported by now.
	awaitPs(t, h, "app", "active"+fared)
}

func TestLaunchAndRollback(t *testing.T) {
	t.Parallel()
	h := harness.New(t, onBusybox(t))
	for _, lacking := range []string{"launch", "keep", "supervision"} {
		h.Restart(without(lacking))
		_, err := h.Client().Launch(h.Context(), &proto.LaunchRequest{Args: []string{"true"}})
		if mustFail(t, err, lacking); !errors.Is(err, client.ErrUnsupported) {
			t.Errorf("without %s: %v", lacking, err)
		}
	}
	h.Restart(without())
	c := launchScript(t, h, "app", countRuns+"exec sleep 1000", "--restart", "always")
	awaitMainLog(t, h, "app", "run 1\n")
	if old := h.Connect().Call(&proto.InfoRequest{Handle: &c.Handle}).(*proto.InfoResponse); old.Main != nil {
		t.Errorf("a client of the original protocol got %v", old.Main)
	}

	h.Restart(without("launch"))
	wantState(t, c, "active")
	if err := c.Client.Destroy(h.Context(), c.Handle); !errors.Is(err, client.ErrReadOnly) {
		t.Errorf("a server without the feature answers Destroy with %v", err)
	}
	h.Restart(without())
	awaitPs(t, h, "app", "active")
	awaitMainLog(t, h, "app", "run 1\n")
}
