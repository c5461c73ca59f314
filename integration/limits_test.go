package integration_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

const (
	limitsMiB       = 1 << 20
	limitsUnlimited = 9223372036854771712
	limitsSpin      = "while :; do :; done"
)

func limitsDo(t *testing.T, c *harness.Container, request proto.Payload) (proto.Payload, error) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience())
	defer cancel()
	return c.Client.Do(ctx, request)
}

// limitsCall makes a request that must succeed.
func limitsCall[Reply proto.Payload](t *testing.T, c *harness.Container, request proto.Payload) Reply {
	t.Helper()
	reply, err := limitsDo(t, c, request)
	if err != nil {
		t.Fatalf("%T {%v}: %v", request, request, err)
	}
	return reply.(Reply)
}

// limitsRefused makes a request that must fail with an error that holds text.
func limitsRefused(t *testing.T, c *harness.Container, request proto.Payload, text string) {
	t.Helper()
	if _, err := limitsDo(t, c, request); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%T {%v} gave %v, want an error with %q", request, request, err, text)
	}
}

// limitsCgroupFile reads a file of the cgroup, among dirs, of the container at path.
func limitsCgroupFile(dirs []string, path, name string) string {
	for _, dir := range dirs {
		if filepath.Base(dir) != filepath.Base(path) {
			continue
		}
		if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			return strings.TrimSpace(string(text))
		}
	}
	return ""
}

// limitsMemory sets the memory limit, or with nil only reads it.
func limitsMemory(t *testing.T, c *harness.Container, bytes *uint64) uint64 {
	t.Helper()
	return limitsCall[*proto.LimitMemoryResponse](t, c, &proto.LimitMemoryRequest{Handle: &c.Handle, LimitInBytes: bytes}).GetLimitInBytes()
}

func limitsCPU(t *testing.T, c *harness.Container, shares *uint64, cores *float64) *proto.LimitCpuResponse {
	t.Helper()
	return limitsCall[*proto.LimitCpuResponse](t, c, &proto.LimitCpuRequest{Handle: &c.Handle, LimitInShares: shares, Cores: cores})
}

func limitsPids(t *testing.T, c *harness.Container, limit *uint64) uint64 {
	t.Helper()
	return limitsCall[*proto.LimitPidsResponse](t, c, &proto.LimitPidsRequest{Handle: &c.Handle, Max: limit}).GetMax()
}

func limitsCPUUsed(c *harness.Container) time.Duration {
	return time.Duration(c.Info().GetCpuStat().GetUsage())
}

// limitsAwaitCPU waits until c has used d more CPU time than it has now.
func limitsAwaitCPU(t *testing.T, c *harness.Container, d time.Duration) {
	t.Helper()
	target := limitsCPUUsed(c) + d
	harness.WaitFor(t, "the container to use its CPU", func() bool { return limitsCPUUsed(c) >= target })
}

func limitsCrash(h *harness.Host) {
	h.Kill()
	h.Start()
}

func TestLimitMemoryReadsBack(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	if got := limitsMemory(t, c, nil); got != limitsUnlimited {
		t.Errorf("with no limit it reads %d", got)
	}
	for _, step := range [][2]uint64{
		{64 * limitsMiB, 64 * limitsMiB},
		{1<<64 - 1, limitsUnlimited},
		{32*limitsMiB + 1, 32*limitsMiB + uint64(os.Getpagesize())},
		{128 * limitsMiB, 128 * limitsMiB},
	} {
		set, read := limitsMemory(t, c, &step[0]), limitsMemory(t, c, nil)
		if kernel := c.Info().GetMemoryStat().GetHierarchicalMemoryLimit(); set != step[1] || read != step[1] || kernel > step[1] {
			t.Errorf("asked for %d: told %d, read %d, in force %d; want %d", step[0], set, read, kernel, step[1])
		}
	}

	c.Spawn("dd if=/dev/zero bs=32M count=1 | sleep infinity")
	harness.WaitFor(t, "the job to hold its memory", func() bool { return c.Info().GetMemoryStat().GetRss() > 30*limitsMiB })
	limitsRefused(t, c, &proto.LimitMemoryRequest{Handle: &c.Handle, LimitInBytes: new(uint64(16 * limitsMiB))}, "below what the container uses")
	limitsRefused(t, c, &proto.LimitMemoryRequest{Handle: &c.Handle, LimitInBytes: new(uint64(1))}, "too low")

	limitsCrash(h)
	if got, info := limitsMemory(t, c, nil), c.Info(); got != 128*limitsMiB || info.GetState() != "active" || len(info.GetJobIds()) != 1 {
		t.Errorf("after refusals and a crash: limit %d, state %s, jobs %v", got, info.GetState(), info.GetJobIds())
	}
}

func TestLimitCPUReadsBack(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	if got := limitsCPU(t, c, nil, nil); got.GetLimitInShares() != 1024 || got.Cores != nil {
		t.Errorf("at first it reads %v", got)
	}
	for _, step := range [][2]uint64{{0, 2}, {1, 2}, {1 << 40, 262144}, {333, 333}} {
		if got := limitsCPU(t, c, &step[0], nil).GetLimitInShares(); got != step[1] {
			t.Errorf("asked for %d shares, told %d, want %d", step[0], got, step[1])
		}
	}
	limitsCPU(t, c, nil, new(1.5))
	limitsRefused(t, c, &proto.LimitCpuRequest{Handle: &c.Handle, LimitInShares: new(uint64(9)), Cores: new(-1.0)}, "out of range")

	limitsCrash(h)
	if got := limitsCPU(t, c, nil, nil); got.GetLimitInShares() != 333 || got.GetCores() != 1.5 {
		t.Errorf("after a crash it reads %v", got)
	}
	old := h.Connect().Call(&proto.LimitCpuRequest{Handle: &c.Handle}).(*proto.LimitCpuResponse)
	if old.GetLimitInShares() != 333 || old.Cores != nil {
		t.Errorf("a client that said no Hello reads %v", old)
	}
	if got := limitsCPU(t, c, nil, new(0.0)); got.Cores == nil || got.GetCores() != 0 {
		t.Errorf("lifting the cap gave %v", got)
	}
}

func TestLimitCPUSharesSplitOneCPU(t *testing.T) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	h := harness.Start(t)
	light, heavy := h.Create(nil), h.Create(nil)
	for shares, c := range map[uint64]*harness.Container{256: light, 1024: heavy} {
		limitsCPU(t, c, &shares, nil)
		c.Spawn(fmt.Sprintf("taskset -cp %d $$; touch pinned; %s", cpu, limitsSpin))
		c.Output("until [ -e pinned ]; do sleep 0.05; done")
	}
	h.Restart()

	lightBefore, heavyBefore := limitsCPUUsed(light), limitsCPUUsed(heavy)
	limitsAwaitCPU(t, light, 300*time.Millisecond)
	ratio := float64(limitsCPUUsed(heavy)-heavyBefore) / float64(limitsCPUUsed(light)-lightBefore)
	if ratio < 3.2 || ratio > 5 {
		t.Errorf("the split is 1:%.2f, want 1:4", ratio)
	}
}

func TestLimitCPUCapBinds(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	c.Spawn(limitsSpin)
	limitsCPU(t, c, nil, new(0.1))
	limitsCrash(h)

	began, before := time.Now(), limitsCPUUsed(c)
	limitsAwaitCPU(t, c, 150*time.Millisecond)
	// Load can only lower the share, so this holds on a busy machine too.
	if share := float64(limitsCPUUsed(c)-before) / float64(time.Since(began)); share > 0.15 {
		t.Errorf("used %.2f cores under a cap of 0.1", share)
	}
}

func TestLimitPidsBinds(t *testing.T) {
	// A pipeline of 30 needs all its processes at once; dash gives up at the first refusal.
	pipeline := "exec sh -c 'sleep 1" + strings.Repeat(" | cat", 29) + "'"
	h := harness.Start(t)
	c := h.Create(nil)
	if got := limitsPids(t, c, nil); got != 4096 {
		t.Errorf("the default reads %d", got)
	}
	limitsPids(t, c, new(uint64(20)))
	limitsCrash(h)
	if got := c.Run(pipeline); got.Status == 0 || limitsPids(t, c, nil) != 20 {
		t.Errorf("30 processes under a limit of %d: %v", limitsPids(t, c, nil), got)
	}

	if got := limitsPids(t, c, new(uint64(0))); got != 0 {
		t.Errorf("lifting the limit gave %d", got)
	}
	limitsCrash(h)
	if got := limitsCgroupFile(h.Cgroups(), c.Info().GetContainerPath(), "pids.max"); got != "max" {
		t.Errorf("after a crash the lifted limit is %q", got)
	}
	c.Output(pipeline)
}

func TestLimitsAndMappingsInOneCreate(t *testing.T) {
	h := harness.Start(t, harness.Set("port.pool_size", 2), harness.Set("server.warm_containers", 0))
	request := func() *proto.CreateRequest {
		return &proto.CreateRequest{
			Handle: new("whole"),
			Limits: &proto.Limits{
				MemoryBytes: new(uint64(64 * limitsMiB)), CpuShares: new(uint64(100)), CpuCores: new(1.5), Pids: new(uint64(99)),
				DiskBytes: new(uint64(8 * limitsMiB)), DiskInodes: new(uint64(500)),
				BandwidthRate: new(uint64(1e6)), BandwidthBurst: new(uint64(1e5)),
			},
			Mappings: []*proto.PortMapping{{ContainerPort: new(uint32(80))}, {ContainerPort: new(uint32(81))}},
		}
	}
	for name, spoil := range map[string]func(*proto.CreateRequest){
		"memory":   func(r *proto.CreateRequest) { r.Limits.MemoryBytes = new(uint64(1)) },
		"cores":    func(r *proto.CreateRequest) { r.Limits.CpuCores = new(-1.0) },
		"mappings": func(r *proto.CreateRequest) { r.Mappings = append(r.Mappings, &proto.PortMapping{}) },
	} {
		spoilt := request()
		spoil(spoilt)
		if _, err := h.Client().Create(t.Context(), spoilt); err == nil {
			t.Fatalf("a Create with bad %s succeeded", name)
		}
	}

	// It needs the handle and both ports, so the failures kept none of them.
	c := h.Create(request())
	limitsCrash(h)
	entries, err := c.Client.BulkInfo(t.Context(), &proto.BulkInfoRequest{})
	if err != nil || len(entries) != 1 {
		t.Fatalf("BulkInfo gave %v, %v", entries, err)
	}
	info := entries[0].GetInfo()
	if got, want := info.GetDetails().GetLimits().String(), request().GetLimits().String(); got != want || len(info.GetMappings()) != 2 {
		t.Errorf("limits {%s} and mappings %v, want {%s} and two", got, info.GetMappings(), want)
	}
	memory, pids := info.GetMemoryStat().GetHierarchicalMemoryLimit(), limitsCgroupFile(h.Cgroups(), info.GetContainerPath(), "pids.max")
	if memory != 64*limitsMiB || pids != "99" || limitsWrite(c, 10).Status == 0 {
		t.Errorf("in force: memory %d, pids %s, and perhaps no disk limit", memory, pids)
	}
}

func TestLimitsChangeOnAStoppedContainer(t *testing.T) {
	c := harness.Start(t).Create(nil)
	limitsCall[*proto.StopResponse](t, c, &proto.StopRequest{Handle: &c.Handle})
	got := []uint64{
		limitsMemory(t, c, new(uint64(64*limitsMiB))),
		limitsCPU(t, c, new(uint64(50)), nil).GetLimitInShares(),
		limitsPids(t, c, new(uint64(60))),
		limitsDisk(t, c, &proto.LimitDiskRequest{Byte: new(uint64(limitsMiB))}).GetByte(),
	}
	if want := []uint64{64 * limitsMiB, 50, 60, limitsMiB}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInfoStatisticsFollowUse(t *testing.T) {
	h := harness.Start(t)
	c := h.Create(nil)
	// The DEA's measure of memory in use.
	used := func() uint64 {
		stat := c.Info().GetMemoryStat()
		return stat.GetTotalRss() + stat.GetTotalCache() - stat.GetTotalInactiveFile()
	}
	idle := used()
	c.Output("head -c 16M /dev/zero >/dev/shm/held")
	c.Spawn("dd if=/dev/zero bs=16M count=1 | sleep infinity")
	c.Spawn(limitsSpin)
	limitsAwaitCPU(t, c, 200*time.Millisecond)
	limitsCrash(h)
	harness.WaitFor(t, "both kinds of memory to count", func() bool { return used() > idle+30*limitsMiB })

	info := h.Connect().Call(&proto.InfoRequest{Handle: &c.Handle}).(*proto.InfoResponse)
	cpu := info.GetCpuStat()
	if ticks := time.Duration(cpu.GetUser()+cpu.GetSystem()) * 10 * time.Millisecond; ticks < time.Duration(cpu.GetUsage())/3 || ticks > 3*time.Duration(cpu.GetUsage()) {
		t.Errorf("ticks and nanoseconds disagree: %v", cpu)
	}
	limitsWantEveryField(t, info.GetMemoryStat().ProtoReflect())
	limitsWantEveryField(t, cpu.ProtoReflect())
	limitsWantEveryField(t, info.GetDiskStat().ProtoReflect())
}

// limitsWantEveryField checks for absent fields, on which old clients crash.
func limitsWantEveryField(t *testing.T, message protoreflect.Message) {
	t.Helper()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if !message.Has(fields.Get(i)) {
			t.Errorf("%s is absent", fields.Get(i).FullName())
		}
	}
}
