//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func keptAs(handle string) *proto.CreateRequest {
	return &proto.CreateRequest{Handle: &handle, Keep: new(true)}
}

func TestKeptContainersOutlastAReboot(t *testing.T) {
	for name, quotas := range map[string]bool{"with disk limits": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			h := harness.Start(t, onBusybox(t), harness.Set("server.quota.disk_quota_enabled", quotas))
			netServe(t, h.Outside, "outside", ":80")
			volatile := h.Create(&proto.CreateRequest{Handle: new("volatile")})
			active, stopped, paused := equip(t, h, keptAs("active")), equip(t, h, keptAs("stopped")), h.Create(keptAs("paused"))
			destroyed := h.Create(keptAs("destroyed"))
			const rootOptions = "grep ' / ' /proc/mounts"
			if kept, other := active.Output(rootOptions), volatile.Output(rootOptions); strings.Contains(kept, "volatile") || !strings.Contains(other, "volatile") {
				t.Errorf("the roots are mounted as\n%s%s", kept, other)
			}
			if grace := must(active.Client.SetGraceTime(h.Context(), &proto.SetGraceTimeRequest{Handle: &active.Handle}))(t); !grace.GetNeverReap() {
				t.Errorf("the grace time is %v", grace)
			}
			job := active.Spawn("echo before; touch began; exec sleep 1000")
			active.Output("until [ -e began ]; do sleep 0.02; done")
			ended, logged := active.Spawn("echo all of it; exit 3"), startLogged(t, h, active.Container, "echo logged; exec sleep 1000")
			harness.WaitFor(t, "the log and the ended job's record", func() bool {
				_, err := os.Stat(filepath.Join(active.Info().GetContainerPath(), "jobs", fmt.Sprint(ended), "job.json"))
				return err == nil && h.Ctl("logs", "active", logged).Stdout == "logged\n"
			})
			stopNow(t, stopped.Container)
			mustDo(t, paused.Client.Pause(h.Context(), paused.Handle))
			destroyed.Destroy()
			id, volatileID := active.Info().GetContainerId(), volatile.Info().GetContainerId()
			if !active.Info().GetKeep() || volatile.Info().Keep != nil {
				t.Error("Info does not tell the kept container from the other")
			}

			for range 2 {
				h.Reboot()
				h.Start()
			}
			mustList(t, h, "active", "stopped", "paused")
			if !strings.Contains(h.Log(), "handle=volatile id="+volatileID) {
				t.Error("the log does not name the container that the reboot took")
			}
			wantState(t, active.Container, "active")
			if info := active.Info(); info.GetContainerId() != id || len(info.GetJobIds()) > 0 {
				t.Errorf("container %s came back as %v", id, info)
			}
			if lost := active.Link(job); lost.GetExit().GetOutcome() != proto.ExitStatus_LOST || lost.GetStdout() != "before\n" {
				t.Errorf("the job from before the reboot gave %v and %q", lost.GetExit(), lost.GetStdout())
			}
			if result := active.Link(ended); result.GetExitStatus() != 3 || result.GetStdout() != "all of it\n" {
				t.Errorf("the job that had ended gave %v and %q", result.GetExit(), result.GetStdout())
			}
			copyExpect(t, h.Ctl("logs", "active", logged).Stdout, "logged\n")
			active.check(t, h)
			wantState(t, stopped.Container, "stopped")
			startAgain(t, stopped.Container)
			stopped.check(t, h)
			wantState(t, paused, "paused")
			mustDo(t, paused.Client.Resume(h.Context(), paused.Handle))
			paused.Output("true")
		})
	}
}

func TestKeptContainerHasItsImageAndEveryLimitAfterAReboot(t *testing.T) {
	h, r := imageHost(t)
	base := imageOn(t, h, nil)
	request := keptAs("kept")
	request.Rootfs = new(r.push("app", imageOn(t, h, base, "echo old >version")))
	request.Limits = &proto.Limits{
		MemoryBytes: new(uint64(64 * limitsMiB)), CpuShares: new(uint64(100)), CpuCores: new(1.5), Pids: new(uint64(99)),
		DiskBytes: new(uint64(8 * limitsMiB)), DiskInodes: new(uint64(500)),
		BandwidthRate: new(uint64(1e6)), BandwidthBurst: new(uint64(1e5)),
	}
	request.Mappings = []*proto.PortMapping{{Protocol: proto.PortMapping_UDP.Enum()}, {HostAddress: new("127.0.0.1")}}
	c := h.Create(request)
	inForce := func() string {
		view := h.Sh(`echo "$1" | grep -e '--to-destination' | sort; tc qdisc show | grep -o 'rate.*'`, h.Rules()) + c.Output("cat /version")
		for _, file := range []string{"cpu.shares", "cpu.cfs_quota_us", "memory.limit_in_bytes", "cpu.weight", "cpu.max", "memory.max", "pids.max"} {
			view += file + "=" + limitsCgroupFile(h.Cgroups(), c.Info().GetContainerPath(), file) + "\n"
		}
		return view
	}
	before := inForce()
	r.push("app", imageOn(t, h, base, "echo new >version"))
	must(c.Client.PullImage(h.Context(), request.GetRootfs(), nil))(t)

	h.Reboot()
	h.Start()
	copyExpect(t, inForce(), before)
	if used := c.Info().GetDiskStat().GetBytesUsed(); used > limitsMiB {
		t.Errorf("the container has written nothing, and uses %d bytes", used)
	}
	if limitsWrite(c, 10).Status == 0 {
		t.Error("the disk limit is gone")
	}
	c.Destroy()
	harness.WaitFor(t, "the old image to go", func() bool { return strings.Count(imageFiles(h), "\n") == 2 })
}

func TestKeptContainerThatCannotComeBackIsStopped(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	rootfs := harness.NewBusybox(t)
	noSource, noPort := equip(t, h, keptAs("source")), equip(t, h, keptAs("port"))
	noRootfs := h.Create(&proto.CreateRequest{Keep: new(true), Rootfs: &rootfs})
	damaged := h.Create(&proto.CreateRequest{Keep: new(true)})
	damaged.Output("touch file")
	h.Reboot()
	mustDo(t, errors.Join(os.Rename(noSource.shared, noSource.shared+".away"), os.Rename(rootfs, rootfs+".away")))
	mustDo(t, os.WriteFile(filepath.Join(h.Depot, damaged.Handle, "snapshot.json"), []byte("{"), 0o600))
	squatter := h.Listen("tcp", noPort.address)
	h.Start()
	h.Restart()

	port := noPort.address[strings.Index(noPort.address, ":")+1:]
	for c, cause := range map[*harness.Container]string{noSource.Container: noSource.shared, noPort.Container: port, noRootfs: rootfs} {
		if info := c.Info(); info.GetState() != "stopped" || len(info.GetEvents()) != 1 || !strings.Contains(info.GetEvents()[0], cause) {
			t.Errorf("without %s the container is %s with events %q", cause, info.GetState(), info.GetEvents())
		}
		if _, err := c.Client.Start(h.Context(), c.Handle); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("without %s Start gave %v", cause, err)
		}
	}
	wantState(t, damaged, "stopped", "snapshot damaged")
	if strings.Contains(h.Rules(), port) {
		t.Error("the port of the host's own program is mapped to the stopped container")
	}
	copied := harness.TempDir(t)
	mustDo(t, noPort.Client.CopyOut(h.Context(), &proto.CopyOutRequest{Handle: &noPort.Handle, SrcPath: new("/home/vcap/www/index.html"), DstPath: &copied}))

	mustDo(t, errors.Join(squatter.Close(), os.Rename(noSource.shared+".away", noSource.shared), os.Rename(rootfs+".away", rootfs)))
	netServe(t, h.Outside, "outside", ":80")
	for _, e := range []*equipped{noSource, noPort} {
		startAgain(t, e.Container)
		e.check(t, h)
	}
	startAgain(t, noRootfs)
	must(damaged.Client.Start(h.Context(), damaged.Handle))(t)
	damaged.Output("cat file")
}

func TestRollbackLeavesKeptContainersAlone(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm(), without("start", "keep"))
	if _, err := h.Client().Create(h.Context(), keptAs("refused")); !errors.Is(err, client.ErrUnsupported) {
		t.Errorf("Create gave %v", err)
	}
	h.Restart(without())
	plain := equip(t, h, &proto.CreateRequest{})
	h.Restart(without("start", "keep"))
	stopNow(t, plain.Container) // This rewrites the snapshot.
	if _, err := plain.Client.Start(h.Context(), plain.Handle); !errors.Is(err, client.ErrUnsupported) {
		t.Errorf("Start gave %v", err)
	}
	h.Restart(without())
	killInit(t, h, plain.Container)
	harness.WaitFor(t, "init's death", func() bool { return len(plain.Info().GetEvents()) > 0 })
	startAgain(t, plain.Container)
	plain.Output("cat /mnt/shared/file")

	kept := h.Create(keptAs("kept"))
	kept.Output("echo precious >file")
	h.Reboot()
	before := hostState(t, h)
	h.Restart(without("keep"))
	wantState(t, kept, "stopped")
	if err := kept.Client.Destroy(h.Context(), kept.Handle); !errors.Is(err, client.ErrDenied) {
		t.Errorf("Destroy gave %v", err)
	}
	if after := hostState(t, h); after != before {
		t.Errorf("a server without the feature changed\n%s\nto\n%s", before, after)
	}
	h.Restart(without())
	if got := kept.Output("cat file"); got != "precious\n" {
		t.Errorf("the file holds %q", got)
	}
}
