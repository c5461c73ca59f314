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
// makes the group smaller, for a machine that cannot spare 2 GiB.
func BenchmarkNames(b *testing.B) {
	h := harness.New(b, harness.Set("server.container_rootfs_path", harness.Busybox(b)), harness.Set("network.pool_size", 2048),
		harness.Set("server.container_grace_time", nil), harness.Set("server.quota.disk_quota_enabled", false))
	startDnsmasq(b, h, "", "--address=/test/"+harness.RemoteIP)
	h.Start()
	members, err := strconv.Atoi(cmp.Or(os.Getenv("WARDEN_BENCH_MEMBERS"), "1000"))
	if err != nil {
		b.Fatal(err)
	}

	for _, count := range []int{1, 1000} {
		request, names := &proto.CreateRequest{}, []string(nil)
		for n := range count {
			names = append(names, fmt.Sprintf("host%d.test", n))
			request.NetOut = append(request.NetOut, &proto.NetOutRule{Host: &names[n], Port: new(uint32(443))})
		}
		benchmarkNames(b, h, fmt.Sprint("names=", count), request, names)
	}
	var names []string
	for _, count := range []int{1, members} {
		for len(names) < count {
			member := h.Create(&proto.CreateRequest{Groups: []string{"all"}})
			names = append(names, member.Handle)
			_ = member.Client.Close()
		}
		benchmarkNames(b, h, fmt.Sprint("members=", count), &proto.CreateRequest{Groups: []string{"all"}}, names)
	}
}

func benchmarkNames(b *testing.B, h *harness.Host, title string, request *proto.CreateRequest, names []string) {
	asker := h.Create(request)
	defer asker.Destroy()
	b.Run(title+"/create", func(b *testing.B) {
		var c *harness.Container
		reportMedian(b, func() { c = h.Create(request) }, func() {
			c.Destroy()
			time.Sleep(400 * time.Millisecond) // Every Create is to find a warm machine and an idle server.
		})
	})
	conn, next := benchmarkDial(b, h, asker), 0
	defer conn.Close()
	b.Run(title+"/lookup", func(b *testing.B) {
		lookUp := func() {
			next++
			reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(names[next%len(names)]+".", dns.TypeA), conn)
			if err != nil || len(reply.Answer) != 1 {
				b.Fatal(reply, err)
			}
		}
		for range names {
			lookUp()
		}
		reportMedian(b, lookUp, func() { time.Sleep(time.Millisecond) }) // It keeps within the container's rate.
	})
}

// reportMedian times only the first of two steps.
func reportMedian(b *testing.B, timed, untimed func()) {
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		timed()
		times = append(times, time.Since(start))
		untimed()
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2]), "ns/op")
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
