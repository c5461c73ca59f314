//go:build !guest

package integration_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netns"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// BenchmarkNames compares Create and a lookup between a group of one and of a
// thousand, and between one rule by name and a thousand. WARDEN_BENCH_MEMBERS
// makes the group smaller, for a machine that cannot spare 1.5 GiB.
func BenchmarkNames(b *testing.B) {
	h := harness.New(b, harness.Set("server.container_rootfs_path", harness.Busybox(b)), harness.Set("network.pool_size", 2048),
		harness.Set("server.container_grace_time", nil), harness.Set("server.quota.disk_quota_enabled", false))
	startDnsmasq(b, h, "", "--address=/test/"+harness.RemoteIP)
	h.Start()
	members, err := strconv.Atoi(cmp.Or(os.Getenv("WARDEN_BENCH_MEMBERS"), "1000"))
	if err != nil {
		b.Fatal(err)
	}

	withNames := func(count int) (s namesSetting) {
		s.request = &proto.CreateRequest{}
		for n := range count {
			name := fmt.Sprintf("host%d.test", n)
			s.names = append(s.names, name)
			s.request.NetOut = append(s.request.NetOut, &proto.NetOutRule{Host: &name, Port: new(uint32(443))})
		}
		return s
	}
	b.Run("names", func(b *testing.B) { compareNames(b, h, withNames(1), withNames(1000)) })

	withMembers := func(group string, count int) (s namesSetting) {
		s.request = &proto.CreateRequest{Groups: []string{group}}
		for range count {
			member := h.Create(s.request)
			s.names = append(s.names, member.Handle)
			_ = member.Client.Close()
		}
		return s
	}
	b.Run("members", func(b *testing.B) { compareNames(b, h, withMembers("few", 1), withMembers("many", members)) })
}

// A namesSetting is a kind of container, and the names that it can look up.
type namesSetting struct {
	request *proto.CreateRequest
	names   []string
}

func compareNames(b *testing.B, h *harness.Host, settings ...namesSetting) {
	b.Run("create", func(b *testing.B) {
		compareMedians(b, func(which int) (cleanUp func()) {
			c := h.Create(settings[which].request)
			return func() {
				c.Destroy()
				time.Sleep(400 * time.Millisecond) // Every Create is to find a warm machine and an idle server.
			}
		})
	})
	b.Run("lookup", func(b *testing.B) {
		var lookUps []func()
		for _, s := range settings {
			asker := h.Create(s.request)
			defer asker.Destroy()
			conn, next := benchmarkDial(b, h, asker), 0
			defer conn.Close()
			lookUp := func() {
				next++
				query := new(dns.Msg).SetQuestion(s.names[next%len(s.names)]+".", dns.TypeA)
				if reply, _, err := new(dns.Client).ExchangeWithConn(query, conn); err != nil || len(reply.Answer) != 1 {
					b.Fatal(reply, err)
				}
			}
			for range s.names {
				lookUp()
			}
			lookUps = append(lookUps, lookUp)
		}
		compareMedians(b, func(which int) (cleanUp func()) {
			lookUps[which]()
			return func() { time.Sleep(time.Millisecond) } // It keeps within the container's rate.
		})
	})
}

// compareMedians times the small and the large setting in turn, so that a change
// of the machine's load meets both.
func compareMedians(b *testing.B, timed func(which int) (cleanUp func())) {
	var times [2][]time.Duration
	for b.Loop() {
		for which := range times {
			start := time.Now()
			cleanUp := timed(which)
			times[which] = append(times[which], time.Since(start))
			cleanUp()
		}
	}
	median := func(which int) float64 {
		slices.Sort(times[which])
		return times[which][len(times[which])/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "small-ms")
	b.ReportMetric(median(1), "large-ms")
	b.ReportMetric(median(1)/median(0), "ratio")
}

// benchmarkDial connects to a container's resolver from inside.
func benchmarkDial(b *testing.B, h *harness.Host, c *harness.Container) (conn *dns.Conn) {
	info := c.Info()
	pids := h.Procs()
	i := slices.IndexFunc(pids, func(pid int) bool {
		devices, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", pid))
		return strings.Contains(string(devices), info.GetContainerId()+"-1")
	})
	err := h.Do(func() error {
		inside, err := netns.GetFromPid(pids[i])
		if err != nil {
			return err
		}
		defer inside.Close()
		if err = netns.Set(inside); err == nil {
			conn, err = dns.Dial("udp", info.GetHostIp()+":53")
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	return conn
}
