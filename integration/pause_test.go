package integration_test

import (
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func limitsPause(t *testing.T, c *harness.Container) {
	t.Helper()
	limitsCall[*proto.PauseResponse](t, c, &proto.PauseRequest{Handle: &c.Handle})
}

func TestPauseAndResume(t *testing.T) {
	h := harness.Start(t)
	c, clock := h.Create(nil), h.Create(nil)
	job := c.Spawn("echo before; until [ -e done ]; do :; done; echo after")
	limitsPause(t, c)
	limitsPause(t, c)
	atPause := limitsCPUUsed(c)
	limitsRefused(t, c, &proto.RunRequest{Handle: &c.Handle, Script: new("true")},
		"Container state must be one of 'active', current state is 'paused'")
	limitsMemory(t, c, new(uint64(64*limitsMiB)))

	limitsCrash(h)
	clock.Spawn(limitsSpin)
	limitsAwaitCPU(t, clock, 200*time.Millisecond)
	if info, ran := c.Info(), limitsCPUUsed(c)-atPause; info.GetState() != "paused" || len(info.GetJobIds()) != 1 || ran > 20*time.Millisecond {
		t.Errorf("state %s, jobs %v, ran for %v", info.GetState(), info.GetJobIds(), ran)
	}

	for range 2 {
		limitsCall[*proto.ResumeResponse](t, c, &proto.ResumeRequest{Handle: &c.Handle})
	}
	h.Restart()
	c.Output("touch done")
	if got := c.Link(job); got.GetExitStatus() != 0 || got.GetStdout() != "before\nafter\n" || got.GetInfo().GetState() != "active" {
		t.Errorf("the job ended with %d and %q in state %s", got.GetExitStatus(), got.GetStdout(), got.GetInfo().GetState())
	}
}

func TestPausedContainerStops(t *testing.T) {
	h := harness.Start(t)
	for kill, status := range map[bool]uint32{false: 7, true: 255} {
		c := h.Create(nil)
		job := c.Spawn("trap 'exit 7' TERM; touch ready; sleep infinity & wait; " + limitsSpin)
		c.Output("until [ -e ready ]; do sleep 0.05; done")
		limitsPause(t, c)
		limitsCrash(h)

		limitsCall[*proto.StopResponse](t, c, &proto.StopRequest{Handle: &c.Handle, Kill: &kill})
		if got := c.Link(job); got.GetExitStatus() != status || got.GetInfo().GetState() != "stopped" {
			t.Errorf("kill %v: the job ended with %d in state %s", kill, got.GetExitStatus(), got.GetInfo().GetState())
		}
		limitsRefused(t, c, &proto.PauseRequest{Handle: &c.Handle}, "current state is 'stopped'")
		limitsRefused(t, c, &proto.ResumeRequest{Handle: &c.Handle}, "current state is 'stopped'")
	}
}

func TestPausedContainerIsDestroyed(t *testing.T) {
	h := harness.Start(t)
	for _, restart := range []bool{false, true} {
		c := h.Create(nil)
		job := c.Spawn("sleep infinity")
		limitsPause(t, c)
		if restart {
			h.Restart()
		}
		path := c.Info().GetContainerPath()
		c.Destroy()
		limitsRefused(t, c, &proto.LinkRequest{Handle: &c.Handle, JobId: &job}, "unknown handle")
		harness.WaitFor(t, "its cgroup to go", func() bool { return limitsCgroupFile(h.Cgroups(), path, "pids.max") == "" })
	}
}

// Init answers sysinfo, which bash calls as it starts. Frozen in the middle of an
// answer, it leaves the caller in a wait that cannot be frozen.
func TestPauseWhileInitAnswersCalls(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	for range 3 {
		c.Spawn(`exec perl -e 'my $info = "\0" x 256; syscall(` + strconv.Itoa(unix.SYS_SYSINFO) + `, $info) == 0 or die while 1'`)
	}
	limitsAwaitCPU(t, c, 200*time.Millisecond)
	for range 20 {
		limitsPause(t, c)
		limitsCall[*proto.ResumeResponse](t, c, &proto.ResumeRequest{Handle: &c.Handle})
	}
	if running := c.Info().GetJobIds(); len(running) != 3 {
		t.Errorf("the jobs that still run are %v", running)
	}
}
