//go:build !guest

package integration_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestStartCases(t *testing.T) {
	h := harness.Start(t, onBusybox(t), noWarm())
	for name, test := range map[string]func(*testing.T, *harness.Host){
		"past the inode limit":             testStartPastTheInodeLimit,
		"with a full disk":                 testStartWithAFullDisk,
		"with no record of mounts":         testStartWithNoRecordOfMounts,
		"with a source that became a link": testStartRefusesALinkedSource,
		"cut short by a crash":             testStartCutShort,
		"beside Stop and Destroy":          testStartBesideStopAndDestroy,
		"from the command line":            testStartCommand,
	} {
		t.Run(name, func(t *testing.T) { test(t, h.For(t)) })
	}
}

func editSnapshot(t *testing.T, h *harness.Host, c *harness.Container, edit func(jsonObject)) {
	t.Helper()
	path := filepath.Join(c.Info().GetContainerPath(), "snapshot.json")
	h.Kill()
	editJSON(t, path, edit)
	h.Start()
}

func testStartPastTheInodeLimit(t *testing.T, h *harness.Host) {
	c := h.Create(nil)
	limitsDisk(t, c, &proto.LimitDiskRequest{Inode: new(c.Info().GetDiskStat().GetInodesUsed() + 20)})
	if c.Run("touch $(seq 40)").Status != 0 && c.Info().GetState() == "active" {
		c.Output("rm 1") // The kernel has quotas, so the limit stops no container.
		return
	}
	limitsAwaitStopped(t, c)
	startAgain(t, c)
	h.Restart() // Recovery and a copy both look at the disk at once.
	mustDo(t, c.Client.PutFiles(h.Context(), &proto.PutFilesRequest{Handle: &c.Handle, Path: new("/home/vcap")}, strings.NewReader(strings.Repeat("\x00", 1024))))
	wantState(t, c, "active")

	c.Run("touch more")
	limitsAwaitStopped(t, c)
	wantState(t, c, "stopped", "inode limit exceeded")
}

func testStartWithAFullDisk(t *testing.T, h *harness.Host) {
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{DiskBytes: new(uint64(2 * limitsMiB))}})
	c.Run("cat /dev/zero >fill")
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(limitsMiB))})
	killInit(t, h, c)
	startAgain(t, c)
	c.Output("rm fill && echo room >file")
}

// Earlier releases did not record mounts.
func testStartWithNoRecordOfMounts(t *testing.T, h *harness.Host) {
	e := equip(t, h, &proto.CreateRequest{})
	editSnapshot(t, h, e.Container, func(s jsonObject) { delete(s, "mounts") })
	for range 2 {
		e.Run(limitsHog)
		limitsAwaitStopped(t, e.Container)
		wantState(t, e.Container, "stopped", limitsOOMEvent)
		startAgain(t, e.Container)
		h.Restart()
		e.Output("cat /mnt/shared/file")
		wantState(t, e.Container, "active")
	}
	killInit(t, h, e.Container)
	if warning := must(e.Client.Start(h.Context(), e.Handle))(t).GetWarning(); !strings.Contains(warning, "bind mounts") {
		t.Errorf("the warning is %q", warning)
	}
	e.Output("cat www/index.html")
}

func testStartRefusesALinkedSource(t *testing.T, h *harness.Host) {
	e := equip(t, h, &proto.CreateRequest{})
	killInit(t, h, e.Container)
	mustDo(t, os.Rename(e.shared, e.shared+".moved"))
	mustDo(t, os.Symlink(harness.TempDir(t), e.shared))
	if _, err := e.Client.Start(h.Context(), e.Handle); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), e.shared) {
		t.Errorf("Start gave %v", err)
	}
	wantState(t, e.Container, "stopped", "init process died")
	mustDo(t, errors.Join(os.Remove(e.shared), os.Rename(e.shared+".moved", e.shared)))
	startAgain(t, e.Container)
}

func testStartCutShort(t *testing.T, h *harness.Host) {
	c := h.Create(nil)
	c.Output("touch file /dev/shm/half-built")
	stopNow(t, c)
	editSnapshot(t, h, c, func(s jsonObject) { s["needs_boot"] = []byte("true") })
	wantState(t, c, "stopped")
	startAgain(t, c)
	c.Output("test -e file -a ! -e /dev/shm/half-built")
}

func testStartBesideStopAndDestroy(t *testing.T, h *harness.Host) {
	c := h.Create(nil)
	slow := c.Spawn("trap 'sleep 0.3; exit 3' TERM; touch ready; while :; do sleep 0.05; done")
	c.Output("until [ -e ready ]; do sleep 0.02; done")
	mustDo(t, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle, Background: new(true)}))
	startAgain(t, c)
	if jobs, status := c.Info().GetJobIds(), c.Link(slow).GetExitStatus(); len(jobs) > 0 || status != 3 {
		t.Errorf("after the Start jobs %v run, and the old one ended with %d", jobs, status)
	}

	killInit(t, h, c)
	var requests sync.WaitGroup
	for range 4 {
		requests.Go(func() {
			for {
				_, startErr := c.Client.Start(h.Context(), c.Handle)
				_, infoErr := c.Client.Info(h.Context(), c.Handle)
				for _, err := range []error{startErr, infoErr, c.Client.Stop(h.Context(), &proto.StopRequest{Handle: &c.Handle})} {
					if errors.Is(err, client.ErrUnknownHandle) {
						return
					} else if err != nil {
						t.Errorf("a request failed: %v", err)
						return
					}
				}
			}
		})
	}
	harness.WaitFor(t, "a boot", func() bool { return len(c.Info().GetEvents()) == 0 })
	c.Destroy()
	requests.Wait()
	awaitNoLeftovers(t, h, c.Handle)
}

func testStartCommand(t *testing.T, h *harness.Host) {
	for _, args := range [][]string{{"create", "a", "--keep"}, {"create", "b"}, {"stop", "a", "b"}, {"start", "a", "b"}, {"run", "a", "true"}, {"pause", "b"}} {
		if result := h.Ctl(args...); result.Status != 0 {
			t.Fatalf("%q: %v", args, result)
		}
	}
	if help := h.Ctl("help", "create").Stdout; !strings.Contains(help, "outlast a reboot") {
		t.Errorf("the help does not explain --keep:\n%s", help)
	}
	if result := h.Ctl("start", "b"); result.Status == 0 || !strings.Contains(result.Stderr, "resume") {
		t.Errorf("starting a paused container: %v", result)
	}
}
