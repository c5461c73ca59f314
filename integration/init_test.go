package integration_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// initPid finds the init of the host's only container, when none are kept warm.
func initPid(t *testing.T, h *harness.Host) int {
	t.Helper()
	for _, pid := range h.Procs() {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == "warden-init\n" {
			return pid
		}
	}
	t.Fatal("no warden-init runs")
	return 0
}

func initLimitMemory(t *testing.T, h *harness.Host, c *harness.Container, bytes uint64) {
	t.Helper()
	must(c.Client.LimitMemory(h.Context(), &proto.LimitMemoryRequest{Handle: &c.Handle, LimitInBytes: &bytes}))(t)
}

func initWantHealthy(t *testing.T, c *harness.Container) {
	t.Helper()
	jobWant(t, "a job", c.Run("echo alive"), harness.Result{Stdout: "alive\n"})
	info := c.Info()
	jobWant(t, "state and events", fmt.Sprint(info.GetState(), info.GetEvents()), "active[]")
}

func TestInitShrugsOffItsJobs(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	jobWant(t, "signals", c.RunAsRoot("for sig in $(seq 64); do for thread in /proc/1/task/*; do kill -$sig ${thread##*/}; done; done").Status, 0)
	for _, script := range []string{"head -c1 /proc/1/environ", "readlink /proc/1/fd/3", "exec 3>/proc/1/mem", "prlimit --pid 1 --nofile=0"} {
		if res := c.RunAsRoot(script); res.Status != 1 {
			t.Errorf("%s: %v", script, res)
		}
	}
	jobWant(t, "filter", c.RunAsRoot("grep -E '^(Seccomp|NoNewPrivs):' /proc/self/status").Stdout, "NoNewPrivs:\t1\nSeccomp:\t2\n")
	if res := c.Run("unshare --user true"); !strings.Contains(res.Stderr, "not permitted") {
		t.Errorf("a user namespace: %v", res)
	}
	initWantHealthy(t, c)
}

func TestInitWorksInTenMiB(t *testing.T) {
	h := harness.Start(t, harness.Set("server.job_output_limit", 1<<30))
	c := h.Create(nil)
	initLimitMemory(t, h, c, 10<<20)
	jobs, size := 300, 100<<20
	if harness.InGuest() {
		jobs, size = 20, 30<<20
	}
	for range jobs {
		c.Output("true")
	}
	script := fmt.Sprintf("head -c %d /dev/zero", size)
	var kept jobCounter
	last := must(c.Client.Stream(h.Context(), c.Handle, c.Spawn(script), &kept, nil))(t)
	jobWant(t, "kept output", fmt.Sprint(last.GetExitStatus(), kept), fmt.Sprint(0, size))
	jobWant(t, "a process's output", len(processRun(t, h, c, &proto.ExecRequest{Argv: []string{"sh", "-c", script}}).stdout), size)
	initWantHealthy(t, c)

	link := c.Link(c.Spawn("tail /dev/zero"))
	jobWant(t, "a memory hog", fmt.Sprint(link.GetInfo().GetEvents()), "[out of memory]")
}

type jobCounter int

func (n *jobCounter) Write(p []byte) (int, error) {
	*n += jobCounter(len(p))
	return len(p), nil
}

func TestInitOutlastsAFullDevShm(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	initLimitMemory(t, h, c, 32<<20)
	bystander := c.Spawn("echo kept; exit 6")
	jobAwaitEnd(t, c, bystander)
	// Killing the writer frees nothing, so init could be the next victim.
	link := c.Link(c.Spawn("echo filling; exec cat /dev/zero >/dev/shm/full"))
	jobWant(t, "the writer", fmt.Sprint(link.GetExitStatus(), link.GetInfo().GetEvents(), link.GetStdout()), "255 [out of memory]filling\n")
	link = c.Link(bystander)
	jobWant(t, "an earlier job", fmt.Sprint(link.GetExitStatus(), link.GetStdout()), "6kept\n")
	harness.WaitFor(t, "the stop", func() bool { return c.Info().GetState() == "stopped" })
}

func TestInitOutlastsAFullPidsLimit(t *testing.T) {
	h := harness.Start(t, harness.Set("server.warm_containers", 0))
	c := h.Create(nil)
	threads := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", initPid(t, h))))(t)) }
	before := threads()
	echo := processStart(t, h, c, &proto.ExecRequest{Argv: []string{"cat"}, Stdin: new(true)})
	must(c.Client.LimitPids(h.Context(), &proto.LimitPidsRequest{Handle: &c.Handle, Max: new(uint64(before + 1))}))(t)

	// Enough work that init collects garbage, which is when a runtime wants threads.
	input := c.Client.Input(h.Context(), c.Handle, echo)
	const rounds = 400
	for range rounds {
		_, err := c.Client.Spawn(h.Context(), &proto.SpawnRequest{Handle: &c.Handle, Script: new("true")})
		jobRefused(t, err, "resource temporarily unavailable")
		must(io.WriteString(input, "x"))(t)
	}
	mustDo(t, input.Close())
	jobWant(t, "the running job", processWait(t, h, c, echo), processResult{stdout: strings.Repeat("x", rounds), exit: "code 0"})
	initWantHealthy(t, c)
	jobWant(t, "threads", threads(), before)
}

func TestInitDeath(t *testing.T) {
	for name, whileDown := range map[string]bool{"watched": false, "while the server is down": true} {
		t.Run(name, func(t *testing.T) {
			h := harness.Start(t, harness.Set("server.warm_containers", 0))
			c := h.Create(nil)
			ended, running := c.Spawn("echo done; exit 9"), c.Spawn("echo so far; touch file; exec sleep 1000")
			jobAwaitEnd(t, c, ended)
			waiter := h.Connect()
			waiter.Call(&proto.StreamRequest{Handle: &c.Handle, JobId: &running})
			c.Output("until [ -e file ]; do sleep 0.02; done")
			if whileDown {
				h.Kill()
			}
			mustDo(t, syscall.Kill(initPid(t, h), syscall.SIGKILL))
			if whileDown {
				h.Start()
				link := c.Link(running)
				jobWant(t, "the running job", fmt.Sprint(link.GetExitStatus(), link.GetStdout()), "255so far\n")
			} else {
				jobWant(t, "the running job", waiter.Receive().(*proto.StreamResponse).GetExitStatus(), 255)
			}
			link := c.Link(ended)
			jobWant(t, "the ended job", fmt.Sprint(link.GetExitStatus(), link.GetStdout()), "9done\n")
			harness.WaitFor(t, "the stop", func() bool { return c.Info().GetState() == "stopped" })
			_, err := c.Client.Spawn(h.Context(), &proto.SpawnRequest{Handle: &c.Handle, Script: new("true")})
			jobRefused(t, err, "current state is 'stopped'")

			out := harness.TempDir(t)
			mustDo(t, c.Client.CopyOut(h.Context(), &proto.CopyOutRequest{Handle: &c.Handle, SrcPath: new("/home/vcap/file"), DstPath: &out}))
			must(os.Stat(out + "/file"))(t)
		})
	}
}

func TestOlderInitIsRefusedByName(t *testing.T) {
	h := harness.Start(t, harness.Set("server.disabled_features", []string{"processes"}))
	older := h.Create(nil)
	job := older.Spawn("echo old\n" + jobGate)
	h.Restart(harness.Unset("server.disabled_features"))

	_, execErr := older.Client.Exec(h.Context(), &proto.ExecRequest{Handle: &older.Handle, Argv: []string{"true"}})
	signalErr := older.Client.Signal(h.Context(), &proto.SignalRequest{Handle: &older.Handle, JobId: &job, Signal: new(uint32(9))})
	for _, err := range []error{execErr, signalErr} {
		jobRefused(t, err, `"processes" (2): the container's warden-init lacks it`)
		jobWant(t, "class", errors.Is(err, client.ErrUnsupported), true)
	}
	stored := must(os.ReadFile(h.Depot + "/features.json"))(t)
	jobWant(t, "a refusal marks the depot", strings.Contains(string(stored), "processes"), false)
	jobOpenGate(older)
	jobWant(t, "its jobs", processWait(t, h, older, job), processResult{stdout: "old\n", exit: "code 0"})
	jobWant(t, "a new container", processRun(t, h, h.Create(nil), &proto.ExecRequest{Argv: []string{"true"}}).exit, "code 0")
}
