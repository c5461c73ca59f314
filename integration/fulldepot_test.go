package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// A smallDepot is a host whose depot is a filesystem of its own, without quotas.
type smallDepot struct {
	*harness.Host
	t *testing.T
}

func startSmallDepot(t *testing.T) smallDepot {
	t.Helper()
	return startOnSmallDepot(t, harness.New(t, onBusybox(t)))
}

func startOnSmallDepot(t *testing.T, h *harness.Host) smallDepot {
	t.Helper()
	h.Sh(`mkdir "$1"; truncate -s 96M "$1.fs"; mkfs.ext4 -q -b 4096 -N 2048 "$1.fs"; mount -o loop "$1.fs" "$1"`, h.Depot)
	h.Start()
	return smallDepot{h, t}
}

// fill takes all the free space, as another program of root's would.
func (h smallDepot) fill() {
	h.t.Helper()
	h.Sh(`for size in 1M 4k; do ! dd if=/dev/zero of="$1/filler" bs=$size oflag=append conv=notrunc 2>/dev/null; sync -f "$1"; done`, h.Depot)
}

func (h smallDepot) free() {
	h.t.Helper()
	h.Sh(`rm -rf "$1"/filler*; sync -f "$1"`, h.Depot)
}

func (h smallDepot) room() uint64 {
	h.t.Helper()
	return must(h.Client().Capacity(h.Context()))(h.t).GetDiskFreeBytes()
}

func (h smallDepot) create(diskMiB uint64) *harness.Container {
	h.t.Helper()
	return h.Create(&proto.CreateRequest{Limits: &proto.Limits{DiskBytes: new(diskMiB * limitsMiB)}})
}

// rootOf returns a path to the container's files that works without the server.
func (h smallDepot) rootOf(c *harness.Container) string {
	return fmt.Sprintf("/proc/%d/root", processesOf(h.Host, c.Handle)[0])
}

// writeBack reports whether all that a container has written could be stored.
func (h smallDepot) writeBack(containerPath string) bool {
	return h.Exec("sync", "-f", containerPath+"/tmp").Status == 0
}

func wantState(t *testing.T, c *harness.Container, state string, events ...string) {
	t.Helper()
	if info := c.Info(); info.GetState() != state || !slices.Equal(info.GetEvents(), events) {
		t.Errorf("the container is %s with events %q, want %s with %q", info.GetState(), info.GetEvents(), state, events)
	}
}

func wantDepotFull(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, client.ErrExhausted) || !errors.Is(err, client.ErrAboutDepot) || !strings.Contains(err.Error(), "the depot is full") {
		t.Errorf("got %v, want the refusal of a full depot", err)
	}
}

// step runs a subtest on the empty depot, and empties it again.
func (h smallDepot) step(name string, test func(*testing.T, smallDepot)) {
	h.t.Run(name, func(t *testing.T) {
		h := smallDepot{h.For(t), t}
		defer func() { h.free(); mustDo(t, h.DestroyAll()) }()
		harness.WaitFor(t, "an empty depot", func() bool { return h.room() > 64*limitsMiB })
		test(t, h)
	})
}

func TestFullDepot(t *testing.T) {
	h := startSmallDepot(t)
	h.step("keeps what was acknowledged and refuses more", testFullDepotKeepsData)
	h.step("is not overrun while no server runs", testImagesShareTheDepot)
	h.step("stops a container that lost data", testFailedDiskStopsItsContainer)
	h.step("is not filled by empty files", testEmptyFilesCountTowardsTheLimit)
}

func testFullDepotKeepsData(t *testing.T, h smallDepot) {
	c := h.create(32)
	file := filepath.Join(harness.TempDir(t), "file")
	mustDo(t, os.WriteFile(file, []byte(strings.Repeat("12345678", limitsMiB)), 0o644))
	copyTo := func(path string) error {
		return c.Client.CopyIn(h.Context(), c.Handle, file, path)
	}
	before := h.room()
	mustDo(t, copyTo("/tmp/first")) // This is more than the reserve could save.
	c.Output("head -c 2000000 /tmp/first >/tmp/second")
	if after := h.room(); after == 0 || after > before-9*limitsMiB {
		t.Errorf("writing 10 MB took the room from %d to %d", before, after)
	}

	h.fill()
	wantDepotFull(t, copyTo("/tmp/refused"))
	_, err := c.Client.Create(h.Context(), &proto.CreateRequest{})
	wantDepotFull(t, err)
	if room := h.room(); room != 0 {
		t.Errorf("a full depot reports room for %d bytes", room)
	}
	if got := c.Run("head -c 1000000 /tmp/first >/tmp/third 2>/dev/null"); got.Status == 0 {
		t.Errorf("a job's write gave %v", got)
	}
	if !h.writeBack(c.Info().GetContainerPath()) {
		t.Error("data was lost")
	}

	h.free()
	mustDo(t, copyTo("/tmp/fourth"))
	c.Output("cmp /tmp/first /tmp/fourth && head -c 2000000 /tmp/first | cmp - /tmp/second && dd if=/tmp/second of=/tmp/fifth conv=fsync")
	wantState(t, c, "active")
	h.Create(nil)
}

func testImagesShareTheDepot(t *testing.T, h smallDepot) {
	containers := []*harness.Container{h.Create(nil), h.Create(nil)}
	var roots, paths []string
	for _, c := range containers {
		roots, paths = append(roots, h.rootOf(c)), append(paths, c.Info().GetContainerPath())
	}
	room := h.room()
	h.Kill()
	var written int64
	for _, root := range roots {
		h.Sh(`! head -c 100M /dev/zero >"$1/tmp/big"`, root)
		written += must(os.Stat(root + "/tmp/big"))(t).Size()
	}
	if uint64(written) < room*3/4 || uint64(written) > room+limitsMiB {
		t.Errorf("the containers wrote %d bytes into room for %d", written, room)
	}
	if !h.writeBack(paths[0]) || !h.writeBack(paths[1]) {
		t.Error("data was lost")
	}
	h.Start()
	for _, c := range containers {
		wantState(t, c, "active")
	}
}

func testFailedDiskStopsItsContainer(t *testing.T, h smallDepot) {
	live, recovered, idle := h.create(8), h.create(8), h.create(8)
	for _, c := range []*harness.Container{live, recovered, idle} {
		h.writeBack(c.Info().GetContainerPath())
	}
	// Only a server that cannot act lets this happen.
	loseData := func(c *harness.Container, disableServer func()) {
		root, path := h.rootOf(c), c.Info().GetContainerPath()
		c.Output("true")
		disableServer()
		h.fill()
		h.Sh(`head -c 4M /dev/zero >"$1/tmp/lost"`, root)
		if h.writeBack(path) {
			t.Error("the data was stored")
		}
		h.free()
	}
	loseData(live, func() { h.Signal(syscall.SIGSTOP) })
	h.Signal(syscall.SIGCONT)
	limitsAwaitStopped(t, live)
	loseData(recovered, h.Kill)
	h.Start()
	wantState(t, live, "stopped", "disk failed")
	wantState(t, recovered, "stopped", "disk failed")
	wantState(t, idle, "active")

	startAgain(t, live)
	live.Output("rm -f /tmp/lost; echo repaired >file; sync")
	h.Restart()
	wantState(t, live, "active")
}

func testEmptyFilesCountTowardsTheLimit(t *testing.T, h smallDepot) {
	c := h.create(4)
	path := c.Info().GetContainerPath()
	got := c.Run(`cd /tmp; i=0; while [ $i -lt 170000 ] && true >$i; do i=$((i+1)); done; echo $i`)
	h.writeBack(path)
	taken := must(os.Stat(path+"/disk.img"))(t).Sys().(*syscall.Stat_t).Blocks * 512
	if inodes := c.Info().GetDiskStat().GetInodesUsed(); inodes < 8192 || taken > 12*limitsMiB {
		t.Errorf("%d inodes take %d bytes: %v", inodes, taken, got)
	}
}
