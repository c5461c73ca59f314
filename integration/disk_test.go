package integration_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func limitsDisk(t *testing.T, c *harness.Container, request *proto.LimitDiskRequest) *proto.LimitDiskResponse {
	t.Helper()
	request.Handle = &c.Handle
	return limitsCall[*proto.LimitDiskResponse](t, c, request)
}

// limitsWrite writes a file as the container's root, whom the limit binds too.
func limitsWrite(c *harness.Container, mebibytes int) harness.Result {
	return c.RunAsRoot(fmt.Sprintf("head -c %dM /dev/zero >/fill", mebibytes))
}

func TestLimitDiskBindsAndMoves(t *testing.T) {
	h := harness.Start(t)
	c, neighbour := h.Create(nil), h.Create(nil)
	wantWrite := func(c *harness.Container, mebibytes int, fits bool) {
		t.Helper()
		got := limitsWrite(c, mebibytes)
		full := strings.Contains(got.Stderr, "No space left") || strings.Contains(got.Stderr, "quota exceeded")
		if fits && got.Status != 0 || !fits && !full {
			t.Fatalf("writing %d MiB, which should fit: %v, gave %v", mebibytes, fits, got)
		}
	}
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(4 * limitsMiB))})
	wantWrite(c, 3, true)
	wantWrite(c, 6, false)
	wantWrite(neighbour, 6, true)
	if got := c.Output("head -c 2M /dev/zero"); len(got) != 2*limitsMiB {
		t.Errorf("with its disk full, a job printed %d bytes", len(got))
	}

	limitsCrash(h)
	wantWrite(c, 6, false)
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(8 * limitsMiB))})
	wantWrite(c, 6, true)
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(2 * limitsMiB))})
	wantWrite(c, 3, false)
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(0))})
	wantWrite(c, 10, true)
}

func TestLimitDiskCoversEveryWritablePlace(t *testing.T) {
	c := harness.Start(t).Create(nil)
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(2 * limitsMiB))})
	for _, dir := range []string{"/tmp", "/usr/share", "/etc", "/home/vcap"} {
		script := fmt.Sprintf("head -c 1M /dev/zero >%[1]s/fill && ! head -c 3M /dev/zero >%[1]s/fill && rm %[1]s/fill", dir)
		harness.Eventually(t, func() error { // XFS frees a deleted file's blocks in the background
			if got := c.RunAsRoot(script); got.Status != 0 {
				return fmt.Errorf("in %s: %v", dir, got)
			}
			return nil
		})
	}
}

func TestLimitDiskFields(t *testing.T) {
	type request = proto.LimitDiskRequest
	n := func(n uint64) *uint64 { return &n }
	h := harness.Start(t)
	c := h.Create(nil)
	// Each step starts from the one before.
	for _, step := range []struct {
		request                                        *request
		blocksHard, blocksSoft, inodesHard, inodesSoft uint64
	}{
		{&request{}, 0, 0, 0, 0},
		{&request{BlockLimit: n(9001), InodeLimit: n(8001)}, 9001, 0, 8001, 0},
		{&request{BlockLimit: n(1), Block: n(9002), InodeLimit: n(1), Inode: n(8002)}, 9002, 0, 8002, 0},
		{&request{Block: n(1), BlockHard: n(9003), Inode: n(1), InodeHard: n(8003)}, 9003, 0, 8003, 0},
		{&request{ByteLimit: n(9004 << 10)}, 9004, 0, 8003, 0},
		{&request{ByteLimit: n(1), Byte: n(9005 << 10)}, 9005, 0, 8003, 0},
		{&request{Byte: n(1), ByteHard: n(9005<<10 + 1)}, 9006, 0, 8003, 0},
		{&request{ByteHard: n(1), BlockLimit: n(9007)}, 9007, 0, 8003, 0},
		{&request{ByteSoft: n(5000 << 10), InodeSoft: n(4000)}, 9007, 5000, 8003, 4000},
		{&request{ByteSoft: n(1), BlockSoft: n(5001), Inode: n(0)}, 9007, 5001, 0, 4000},
		{nil, 9007, 5001, 0, 4000},
	} {
		if step.request == nil {
			limitsCrash(h)
			step.request = &request{}
		}
		r := limitsDisk(t, c, step.request)
		limitsWantEveryField(t, r.ProtoReflect())
		got := []uint64{
			r.GetBlockLimit(), r.GetBlock(), r.GetBlockHard(), r.GetBlockSoft(),
			r.GetInodeLimit(), r.GetInode(), r.GetInodeHard(), r.GetInodeSoft(),
			r.GetByteLimit(), r.GetByte(), r.GetByteHard(), r.GetByteSoft(),
		}
		want := []uint64{
			step.blocksHard, step.blocksHard, step.blocksHard, step.blocksSoft,
			step.inodesHard, step.inodesHard, step.inodesHard, step.inodesSoft,
			step.blocksHard << 10, step.blocksHard << 10, step.blocksHard << 10, step.blocksSoft << 10,
		}
		if !slices.Equal(got, want) {
			t.Errorf("{%v} gave %v, want %v", step.request, got, want)
		}
	}
	// In bytes this would wrap round to 0, which is unlimited.
	if r, err := limitsDo(t, c, &request{Handle: &c.Handle, Block: n(1 << 54)}); err == nil && r.(*proto.LimitDiskResponse).GetByte() < 1<<60 {
		t.Errorf("a huge limit became {%v}", r)
	}
}

func TestLimitDiskInodes(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	limit := c.Info().GetDiskStat().GetInodesUsed() + 50
	limitsDisk(t, c, &proto.LimitDiskRequest{Inode: &limit})
	limitsCrash(h)
	c.Output("touch few{1..20}")

	got := c.Run("touch many{1..60}")
	if used := c.Info().GetDiskStat().GetInodesUsed(); used <= limit {
		// The kernel has quotas, and held the container to its limit.
		if got.Status == 0 || used != limit {
			t.Errorf("%d inodes under a limit of %d: %v", used, limit, got)
		}
		return
	}
	if harness.InGuest() {
		t.Error("the guest has quotas, but the limit was passed")
	}
	limitsAwaitStopped(t, c)
	if events := c.Info().GetEvents(); len(events) != 1 || !strings.Contains(events[0], "inode") {
		t.Errorf("events are %q", events)
	}
}

func TestInfoDiskUseFollowsWrites(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	before := c.Info().GetDiskStat()
	if before.GetBytesUsed() == 0 || before.GetInodesUsed() == 0 {
		t.Errorf("a new container uses %v", before)
	}
	c.Output("head -c 5M /dev/zero >file; head -c 1M /dev/zero")
	limitsCrash(h)
	after := c.Info().GetDiskStat()
	grown := after.GetBytesUsed() - before.GetBytesUsed()
	if grown < 5*limitsMiB || grown > 5*limitsMiB+32_000 || after.GetInodesUsed() <= before.GetInodesUsed() {
		t.Errorf("a file of 5 MiB took use from {%v} to {%v}", before, after)
	}
}

// A server that systemd gives a mount namespace of its own starts without the
// mounts of the last one.
func TestLimitDiskAfterItsMountIsLost(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(4 * limitsMiB))})
	path := c.Info().GetContainerPath()
	h.Kill()
	h.Sh(`! mountpoint -q "$1" || umount --lazy "$1"`, path+"/tmp")
	h.Start()

	c.Output("printf seen >file")
	if text, err := os.ReadFile(path + "/tmp/rootfs/home/vcap/file"); string(text) != "seen" {
		t.Errorf("the host reads %q, %v", text, err)
	}
	if got := limitsWrite(c, 6); got.Status == 0 {
		t.Error("the limit is gone")
	}
	limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(8 * limitsMiB))})
	if got := limitsWrite(c, 6); got.Status != 0 {
		t.Errorf("after a raise: %v", got)
	}
}

func TestLimitDiskWithQuotasDisabled(t *testing.T) {
	h := harness.Start(t)
	limited := h.Create(nil)
	limitsDisk(t, limited, &proto.LimitDiskRequest{Byte: new(uint64(limitsMiB))})
	h.Restart(harness.Set("server.quota.disk_quota_enabled", false))

	c := h.Create(nil)
	if reply := limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(limitsMiB))}); reply.String() != "" {
		t.Errorf("the reply is {%v}, want it empty", reply)
	}
	if got, stat := limitsWrite(c, 2), c.Info().GetDiskStat(); got.Status != 0 || stat != nil {
		t.Errorf("a write gave %v, and disk_stat is %v", got, stat)
	}
	limitsRefused(t, c, &proto.CreateRequest{Limits: &proto.Limits{DiskBytes: new(uint64(limitsMiB))}}, "disk quotas are disabled")
	if limitsWrite(limited, 2).Status == 0 {
		t.Error("a container from before the change lost its limit")
	}
}
