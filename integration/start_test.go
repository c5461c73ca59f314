package integration_test

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func stopNow(t *testing.T, c *harness.Container) {
	t.Helper()
	mustDo(t, c.Client.Stop(t.Context(), &proto.StopRequest{Handle: &c.Handle, Kill: new(true)}))
}

func startAgain(t *testing.T, c *harness.Container) {
	t.Helper()
	if warning := must(c.Client.Start(t.Context(), c.Handle))(t).GetWarning(); warning != "" {
		t.Errorf("Start warns: %s", warning)
	}
	wantState(t, c, "active")
}

func killInit(t *testing.T, h *harness.Host, c *harness.Container) {
	t.Helper()
	for _, pid := range processesOf(h, filepath.Base(c.Info().GetContainerPath())) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have gone with init.
	}
	limitsAwaitStopped(t, c)
}

// An equipped container has one of everything that must come back with it.
type equipped struct {
	*harness.Container
	shared, address, view string
}

// equippedView prints what a container sees of its files, ids, address, mounts and limits.
const equippedView = `cat www/index.html /mnt/shared/file /etc/hosts; id; hostname; ip -o -4 addr | cut -d' ' -f2-8
	grep MemTotal /proc/meminfo; touch /mnt/shared/new 2>&1; ls /bin/yes 2>&1
	cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null; true`

func equip(t *testing.T, h *harness.Host, request *proto.CreateRequest) *equipped {
	t.Helper()
	e := &equipped{shared: harness.TempDir(t)}
	mustDo(t, os.WriteFile(filepath.Join(e.shared, "file"), []byte("shared"), 0o644))
	request.BindMounts = []*proto.CreateRequest_BindMount{{SrcPath: &e.shared, DstPath: new("/mnt/shared"), Mode: proto.CreateRequest_BindMount_RO.Enum()}}
	request.Limits = &proto.Limits{MemoryBytes: new(uint64(48 * limitsMiB)), Pids: new(uint64(77))}
	request.Labels = []*proto.Label{{Key: new("team"), Value: new("blue")}}
	request.Mappings = []*proto.PortMapping{{ContainerPort: new(uint32(8080))}}
	e.Container = h.Create(request)
	if e.Info().DiskStat != nil {
		limitsDisk(t, e.Container, &proto.LimitDiskRequest{Byte: new(uint64(4 * limitsMiB))})
	}
	mustDo(t, e.Client.NetOut(h.Context(), &proto.NetOutRequest{Handle: &e.Handle, Network: new(harness.OutsideIP), Port: new(uint32(80))}))
	e.address = netAt(h.IP, e.Info().GetMappings()[0].GetHostPort())
	e.RunAsRoot("rm /bin/yes; echo 192.0.2.9 mine >>/etc/hosts")
	e.Output("mkdir www; printf page >www/index.html")
	e.view = e.Output(equippedView)
	return e
}

// check needs something to serve on port 80 outside.
func (e *equipped) check(t *testing.T, h *harness.Host) {
	t.Helper()
	if view := e.Output(equippedView); view != e.view {
		t.Errorf("the container sees\n%s\nwant\n%s", view, e.view)
	}
	e.Spawn("exec httpd -f -p 8080 -h www")
	harness.Eventually(t, func() error { return checkPage(h, "http://"+e.address, "page") })
	e.Output("nc -w 20 " + harness.OutsideIP + " 80 -e true")
	info := e.Info()
	if labels := info.GetLabels(); len(labels) != 1 || labels[0].GetValue() != "blue" {
		t.Errorf("the labels are %v", labels)
	}
	if info.DiskStat != nil && e.Run("trap 'rm big' EXIT; head -c 6000000 /dev/zero >big").Status == 0 {
		t.Error("the disk limit is gone")
	}
}

func TestStart(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	netServe(t, h.Outside, "outside", ":80")
	e := equip(t, h, &proto.CreateRequest{})

	startAgain(t, e.Container) // It is active, so nothing happens.
	stopNow(t, e.Container)
	startAgain(t, e.Container)
	e.check(t, h)

	t.Log("init dies")
	running := e.Info().GetJobIds()
	killInit(t, h, e.Container)
	startAgain(t, e.Container)
	e.check(t, h)
	if status := e.Link(uint32(running[0])).GetExitStatus(); status != 255 || slices.Contains(e.Info().GetJobIds(), running[0]) {
		t.Errorf("the job of the first init ended with %d", status)
	}

	t.Log("the memory runs out, twice")
	for _, hog := range []string{"exec head -c 64000000 /dev/zero >/dev/shm/fill", limitsHog} {
		e.Run(hog)
		limitsAwaitStopped(t, e.Container)
		wantState(t, e.Container, "stopped", limitsOOMEvent)
		startAgain(t, e.Container)
	}
	h.Kill()
	h.Start()
	wantState(t, e.Container, "active")
	e.check(t, h)
}
