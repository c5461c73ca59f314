//go:build !guest

package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func labelOf(key, value string) *proto.Label { return &proto.Label{Key: &key, Value: &value} }

func TestLabelsAndBulkInfo(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	web := h.Create(&proto.CreateRequest{
		Handle: new("web"), Labels: []*proto.Label{labelOf("app", "shop"), labelOf("old", "")},
		Limits: &proto.Limits{MemoryBytes: new(uint64(32 << 20)), DiskBytes: new(uint64(8 << 20))},
	})
	h.Create(&proto.CreateRequest{Handle: new("db"), Labels: []*proto.Label{labelOf("app", "\xffbank")}})
	h.Create(&proto.CreateRequest{Handle: new("bare")})
	cl, ctx := web.Client, h.Context()
	must(cl.SetLabels(ctx, &proto.SetLabelsRequest{Handle: &web.Handle, Labels: []*proto.Label{labelOf("tier", "web")}, Remove: []string{"old"}}))(t)
	for want, label := range map[string]*proto.Label{"1 to 256 bytes": labelOf("", "v"), "16384 bytes": labelOf("k", strings.Repeat("v", 16385))} {
		_, err := cl.SetLabels(ctx, &proto.SetLabelsRequest{Handle: &web.Handle, Labels: []*proto.Label{label}, Remove: []string{"app"}})
		mustFail(t, err, want)
	}
	h.Kill()
	h.Start()

	for want, filter := range map[string][]*proto.Label{
		"db web": {{Key: new("app")}}, "db": {labelOf("app", "\xffbank")}, "web": {{Key: new("app")}, labelOf("tier", "web")}, "": {{Key: new("old")}},
	} {
		if got := slices.Sorted(slices.Values(must(cl.List(ctx, filter...))(t))); strings.Join(got, " ") != want {
			t.Errorf("%v lists %q, want %q", filter, got, want)
		}
	}
	if all := must(cl.BulkInfo(ctx, &proto.BulkInfoRequest{}))(t); len(all) != 3 {
		t.Errorf("BulkInfo has %d entries", len(all))
	}
	some := must(cl.BulkInfo(ctx, &proto.BulkInfoRequest{Handles: []string{"web", "nobody"}}))(t)
	if details := some[0].GetInfo().GetDetails(); details.GetLimits().GetMemoryBytes() != 32<<20 || details.GetPids() == 0 ||
		details.GetGraceTime() != 300 || some[1].GetError() != "unknown handle" {
		t.Errorf("BulkInfo is %v", some)
	}
	if c := must(cl.Capacity(ctx))(t); c.GetContainers() != 3 || c.GetMaxContainers() != 1024 || c.GetMemoryReservedBytes() != 32<<20 ||
		c.GetDiskReservedBytes() != 8<<20 || c.GetMemoryBytes() < 32<<20 || c.GetDiskFreeBytes() == 0 || c.GetPortsFree() != c.GetPorts() {
		t.Errorf("the capacity is %v", c)
	}
}

func TestEvents(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	ctx := h.Context()
	subscription := must(h.Client().Events(ctx, &proto.EventsRequest{Handle: new("watched")}))(t)
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for range want {
			event := must(subscription.Next())(t)
			if got = append(got, event.GetType()); event.JobId != nil {
				got[len(got)-1] = fmt.Sprint("exit ", event.GetExitStatus())
			}
		}
		// What one kill sets off comes in any order.
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("the events are %q, want %q", got, want)
		}
	}
	h.Create(nil).Output("true")
	c := h.Create(&proto.CreateRequest{Handle: new("watched"), Limits: &proto.Limits{MemoryBytes: new(uint64(16 << 20))}})
	expect("create")
	c.Run("exit 4")
	expect("exit 4")
	mustDo(t, c.Client.Pause(ctx, c.Handle))
	expect("pause")
	mustDo(t, c.Client.Resume(ctx, c.Handle))
	expect("resume")
	c.Run("exec dd if=/dev/zero of=/dev/null bs=64M count=1")
	expect("exit 255", "out-of-memory", "stop")
	c.Destroy()
	expect("destroy")
}

func TestSlowReaderOfEventsIsToldWhatItMissed(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("logging.level", "warn"))
	c, slow, conn := h.Create(nil), h.Connect(), h.Connect()
	slow.Call(&proto.EventsRequest{})
	// More than the socket, one batch and the backlog hold.
	const total = 9000
	conn.Send(slices.Repeat([]proto.Payload{&proto.ResumeRequest{Handle: &c.Handle}}, total)...)
	for range total {
		conn.Receive()
	}
	var seen, missed uint64
	for seen+missed < total {
		if event := slow.Receive().(*proto.EventsResponse); event.GetType() == "missed" {
			missed += event.GetMissed()
		} else {
			seen++
		}
	}
	if missed == 0 || seen+missed != total {
		t.Errorf("saw %d and missed %d of %d", seen, missed, total)
	}
}

func TestMetrics(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c := h.Create(&proto.CreateRequest{Handle: new("a\xff"), Limits: &proto.Limits{MemoryBytes: new(uint64(1 << 24))}})
	c.NetIn()
	h.Connect().Call(&proto.NetInRequest{Handle: new("nobody")})
	const url = "http://127.0.0.1:2345/metrics"
	page := must(h.Get(url))(t)
	for _, want := range []string{
		`warden_request_duration_seconds_count{type="net_in"} 2`, `warden_request_errors_total{type="net_in"} 1`,
		`warden_pool_used{pool="port"} 1`, `warden_pool_size{pool="network"} 1024`, `warden_containers{state="active"} 1`,
		`warden_container_memory_limit_bytes{handle="a\\xff"} 1.6777216e+07`, `warden_container_cpu_seconds_total{handle="a\\xff"} `,
	} {
		if !strings.Contains(page, "\n"+want) {
			t.Errorf("no %s", want)
		}
	}
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "warden_") {
			t.Errorf("no prefix in %s", line)
		}
	}
	h.Restart(without("metrics"))
	_, err := h.Get(url)
	mustFail(t, err, "404")
}
