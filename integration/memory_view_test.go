package integration_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/proto"
)

// memoryViewScript prints the memory in KiB as /proc/meminfo, free, sysinfo and
// the size of /dev/shm give it. Under a limit, sysinfo has one page more.
const memoryViewScript = `awk '/^MemTotal/ {print $2}' /proc/meminfo; free -k | awk '/^Mem/ {print $2}'
	echo $(( ($(getconf _PHYS_PAGES) - 1) * $(getconf PAGE_SIZE) / 1024 )); df -k --output=size /dev/shm | tail -1 | tr -d ' '`

func memoryViewExpect(t *testing.T, c *harness.Container, bytes uint64) {
	t.Helper()
	rootfsExpect(t, c.Run(memoryViewScript), fmt.Sprintf("%d\n%[1]d\n%[1]d\n%[1]d", bytes>>10))
	rootfsExpect(t, c.Run(`cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes`), fmt.Sprint(bytes))
}

func TestMemoryViewFollowsTheLimit(t *testing.T) {
	h := harness.Start(t)
	unlimited := h.Create(nil).Output(memoryViewScript)
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(256 * limitsMiB)), CpuCores: new(1.5)}})
	memoryViewExpect(t, c, 256*limitsMiB)
	rootfsExpect(t, c.Run(`cd /sys/fs/cgroup; { cat cpu.max || cat cpu/cpu.cfs_quota_us; } | cut -d' ' -f1`), "150000")
	isolationRefuses(t, c, `echo >/proc/meminfo`, `chmod 666 /proc/meminfo`, `umount /proc/meminfo`)

	limitsMemory(t, c, new(uint64(64*limitsMiB)))
	memoryViewExpect(t, c, 64*limitsMiB)
	h.Restart()
	limitsMemory(t, c, new(uint64(512*limitsMiB)))
	memoryViewExpect(t, c, 512*limitsMiB)
	limitsMemory(t, c, new(uint64(cgroup.UnlimitedMemory)))
	rootfsExpect(t, c.Run(memoryViewScript), strings.TrimSpace(unlimited))
	limitsMemory(t, c, new(uint64(32*limitsMiB)))
	memoryViewExpect(t, c, 32*limitsMiB)
}

// Busybox's uptime prints what sysinfo says, and init answers that under a limit.
func TestMemoryViewKeepsTheUptimeAndLoad(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(64 * limitsMiB))}})
	harness.Eventually(t, func() error { // The figures may move between the two calls.
		inside, outside := strings.Fields(c.Output("uptime")), strings.Fields(h.Sh("busybox uptime"))
		// The first is the time of day, and the count of users comes from a file.
		if n := len(inside); !slices.Equal(inside[1:4], outside[1:4]) || !closeLoads(inside[n-3:], outside[len(outside)-3:]) {
			return fmt.Errorf("the container has %q, and the host %q", inside, outside)
		}
		return nil
	})
}

// closeLoads allows for /proc/loadavg rounding where busybox truncates.
func closeLoads(a, b []string) bool {
	return slices.EqualFunc(a, b, func(a, b string) bool {
		var x, y float64
		_, errX := fmt.Sscanf(a, "%f", &x)
		_, errY := fmt.Sscanf(b, "%f", &y)
		return errX == nil && errY == nil && math.Abs(x-y) < 0.015
	})
}

func TestMemoryViewLeavesBindMountsAlone(t *testing.T) {
	h, dir := harness.New(t), harness.TempDir(t)
	h.Sh(`mount -t tmpfs -o size=8M tmpfs "$1"; echo mine >"$1/meminfo"`, dir)
	h.Start()
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(64 * limitsMiB))}, BindMounts: []*proto.CreateRequest_BindMount{
		rootfsBind(dir, "/dev/shm", proto.CreateRequest_BindMount_RW),
		rootfsBind(dir+"/meminfo", "/proc/meminfo", proto.CreateRequest_BindMount_RW),
	}})
	rootfsExpect(t, c.Run(`cat /proc/meminfo; df -k --output=size /dev/shm | tail -1 | tr -d ' '`), "mine\n8192")
}

// Init and the namespaces take 1 MiB of the limit, and the shell and dd less than 2.
func TestMemoryViewSharedMemoryFillsTheLimit(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(&proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(32 * limitsMiB))}})
	rootfsExpect(t, c.Run(`dd if=/dev/zero of=/dev/shm/file bs=1M count=29`), "")

	const hugePages = `grep THP_enabled /proc/self/status`
	rootfsExpect(t, c.Run(hugePages), strings.TrimSpace(h.Sh(hugePages)))
	rootfsExpect(t, c.Run(`awk '/^THP_enabled/ {print $2}' /proc/1/status`), "0")
}
