//go:build !guest

package integration_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// metric returns the value of one series on the health port, or 0.
func metric(t *testing.T, h *harness.Host, series string) float64 {
	t.Helper()
	page := must(h.Get("http://127.0.0.1:2345/metrics"))(t)
	found := regexp.MustCompile(`\n` + regexp.QuoteMeta(series) + ` (\S+)`).FindStringSubmatch(page)
	if found == nil {
		return 0
	}
	return must(strconv.ParseFloat(found[1], 64))(t)
}

func TestReadsOfAClientThatLeftAreDropped(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	c, conn := h.Create(nil), h.Connect()
	job := c.Spawn("exec sleep 1000")
	// The Link holds the rest back until the client has left.
	conn.Send(&proto.LinkRequest{Handle: &c.Handle, JobId: &job})
	conn.Send(slices.Repeat([]proto.Payload{&proto.InfoRequest{Handle: &c.Handle}}, 16000)...)
	conn.Send(&proto.DestroyRequest{Handle: &c.Handle})
	mustDo(t, conn.Close())
	awaitNoLeftovers(t, h, c.Handle)
	if served := metric(t, h, `warden_request_duration_seconds_count{type="info"}`); served != 0 {
		t.Errorf("the server answered %v Infos that nobody would read", served)
	}
}

func TestClientsThatHoardMemoryLoseItToOthers(t *testing.T) {
	h := harness.Start(t, noWarm())
	frame := must(proto.AppendFrame(nil, &proto.EchoRequest{Message: new(strings.Repeat("x", 15<<20))}))(t)
	const hoarders = 12
	var sending sync.WaitGroup
	for range hoarders {
		conn := h.Connect()
		sending.Go(func() { _, _ = conn.Write(frame) }) // The server may close the connection.
	}
	sending.Wait()
	// Each holds three copies of its 15 MiB, so four fit in 192 MiB.
	harness.Eventually(t, func() error {
		if open := metric(t, h, "warden_connections"); open > 4 {
			return fmt.Errorf("%v connections are open", open)
		}
		return nil
	})
	text := strings.Repeat("y", 8<<20)
	if echo, _ := h.Connect().Call(&proto.EchoRequest{Message: &text}).(*proto.EchoResponse); echo.GetMessage() != text {
		t.Error("another client's Echo did not come back")
	}
}

func TestDrainInterruptsACreateThatIsPulling(t *testing.T) {
	h := harness.Start(t, noWarm())
	silent := h.Listen("tcp", "127.0.0.1:0")
	conn := h.Connect()
	conn.Send(&proto.CreateRequest{Rootfs: new("docker://" + silent.Addr().String() + "/stalls")})
	pull := must(silent.Accept())(t)
	defer pull.Close()
	h.Drain()
	mustRefuse(t, conn.Receive(), "shutting down")
}

// BenchmarkGreedyClients reports what clients that never read cost the server.
func BenchmarkGreedyClients(b *testing.B) {
	for _, load := range []struct {
		name              string
		clients, requests int
		request           proto.Payload
	}{
		{"infos", 100, 16000, &proto.InfoRequest{Handle: new("c")}},
		{"echoes", 40, 1, &proto.EchoRequest{Message: new(strings.Repeat("x", 15<<20))}},
	} {
		b.Run(load.name, func(b *testing.B) {
			h := harness.Start(b, noWarm(), harness.Set("server.container_rootfs_path", harness.Busybox(b)))
			h.Create(&proto.CreateRequest{Handle: new("c")})
			frame, _ := proto.AppendFrame(nil, load.request)
			input := bytes.Repeat(frame, load.requests)
			for b.Loop() {
				var sending sync.WaitGroup
				conns := make([]*harness.Conn, load.clients)
				for i := range conns {
					conns[i] = h.Connect()
					sending.Go(func() { _, _ = conns[i].Write(input) }) // The server may close the connection.
				}
				sending.Wait()
				for _, conn := range conns {
					_ = conn.Close()
				}
				h.Connect().Call(&proto.PingRequest{})
			}
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.Pid()))
			peak, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
			b.ReportMetric(peak/1024, "peak-MiB")
		})
	}
}
