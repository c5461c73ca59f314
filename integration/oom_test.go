package integration_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	limitsOOMEvent = "out of memory"
	// limitsHog needs 256 MiB at once.
	limitsHog = "exec dd if=/dev/zero of=/dev/null bs=256M count=1"
)

func limitsWantEvent(t *testing.T, info *proto.InfoResponse, event string) {
	t.Helper()
	if !slices.Equal(info.GetEvents(), []string{event}) {
		t.Errorf("events are %q, want only %q", info.GetEvents(), event)
	}
}

func limitsAwaitStopped(t *testing.T, c *harness.Container) {
	t.Helper()
	harness.WaitFor(t, "the container to stop", func() bool {
		info := c.Info()
		return info.GetState() == "stopped" && len(info.GetJobIds()) == 0
	})
}

func TestOutOfMemoryStopsOnlyThatContainer(t *testing.T) {
	h := harness.Start(t)
	c, neighbour := h.Create(nil), h.Create(nil)
	limitsMemory(t, neighbour, new(uint64(32*limitsMiB)))
	limitsMemory(t, c, new(uint64(32*limitsMiB)))
	bystander := c.Spawn("sleep infinity")

	reply := c.Link(c.Spawn(limitsHog))
	if reply.GetExitStatus() != 255 {
		t.Errorf("the hog ended with %d", reply.GetExitStatus())
	}
	limitsWantEvent(t, reply.GetInfo(), limitsOOMEvent)
	limitsAwaitStopped(t, c)
	if got := c.Link(bystander).GetExitStatus(); got != 255 {
		t.Errorf("the other job ended with %d", got)
	}
	limitsRefused(t, c, &proto.RunRequest{Handle: &c.Handle, Script: new("true")}, "current state is 'stopped'")

	limitsCrash(h)
	limitsWantEvent(t, c.Info(), limitsOOMEvent)
	neighbour.Output("true")
	if events := neighbour.Info().GetEvents(); len(events) > 0 {
		t.Errorf("the neighbour has events %q", events)
	}
}

func TestOutOfMemoryInAChildOfTheJob(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	limitsMemory(t, c, new(uint64(32*limitsMiB)))
	h.Restart() // no job ends, so only the new server's watch can notice
	limitsWantEvent(t, c.Link(c.Spawn("("+limitsHog+"); sleep infinity")).GetInfo(), limitsOOMEvent)
	limitsAwaitStopped(t, c)
}

func TestOutOfMemoryThroughSharedMemory(t *testing.T) {
	c := harness.Start(t).Create(nil)
	limitsMemory(t, c, new(uint64(16*limitsMiB)))
	// Killing the writer frees nothing, so init is at risk too.
	reply := c.Link(c.Spawn("exec head -c 48M /dev/zero >/dev/shm/fill"))
	if reply.GetExitStatus() != 255 {
		t.Errorf("the writer ended with %d: %s", reply.GetExitStatus(), reply.GetStderr())
	}
	limitsWantEvent(t, reply.GetInfo(), limitsOOMEvent)
	limitsAwaitStopped(t, c)
}

func TestOutOfMemoryWhileTheServerIsDown(t *testing.T) {
	h := harness.Start(t)
	gate := harness.TempDir(t)
	c := h.Create(&proto.CreateRequest{BindMounts: []*proto.CreateRequest_BindMount{
		{SrcPath: &gate, DstPath: new("/gate"), Mode: new(proto.CreateRequest_BindMount_RO)},
	}})
	limitsMemory(t, c, new(uint64(32*limitsMiB)))
	c.Spawn("sleep infinity")
	job := c.Spawn("echo before; until [ -e /gate/open ]; do sleep 0.05; done; " + limitsHog)
	path := c.Info().GetContainerPath()

	h.Kill()
	if err := os.WriteFile(gate+"/open", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	harness.WaitFor(t, "the kernel to kill the hog", func() bool {
		counts := limitsCgroupFile(h.Cgroups(), path, "memory.events") + limitsCgroupFile(h.Cgroups(), path, "memory.oom_control")
		return strings.Contains(counts, "oom_kill ") && !strings.Contains(counts, "oom_kill 0")
	})
	h.Start()

	reply := c.Link(job)
	if reply.GetExitStatus() != 255 || reply.GetStdout() != "before\n" {
		t.Errorf("the hog ended with %d and %q", reply.GetExitStatus(), reply.GetStdout())
	}
	limitsWantEvent(t, reply.GetInfo(), limitsOOMEvent)
	limitsAwaitStopped(t, c)
}

func TestSmallMemoryLimitLeavesRoomToWork(t *testing.T) {
	c := harness.Start(t).Create(nil)
	limitsMemory(t, c, new(uint64(10*limitsMiB)))
	// Files and output pass through the page cache, which is charged to the
	// container and has to be given back in time.
	if got := c.Output("head -c 48M /dev/zero >file && cat file file | wc -c"); got != "100663296\n" {
		t.Errorf("read %q", got)
	}
	if got := c.Output("head -c 9M /dev/zero"); len(got) != 9*limitsMiB {
		t.Errorf("got %d bytes of output", len(got))
	}

	limitsMemory(t, c, new(uint64(128*limitsMiB)))
	c.Output("dd if=/dev/zero of=/dev/null bs=32M count=1")
	if info := c.Info(); info.GetState() != "active" || len(info.GetEvents()) > 0 {
		t.Errorf("state %s, events %q", info.GetState(), info.GetEvents())
	}
}
