//go:build !guest

package membership

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/warden/warden/fleet"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/internal/testing/etcdtest"
	"github.com/warden/warden/internal/testing/fakeserver"
	"github.com/warden/warden/proto"
)

// A standIn is a member that reports only when told, and makes no container.
type standIn struct {
	session *records.Session
	handles []string
	load    records.Live
}

func (s *standIn) add(b *testing.B, handles ...string) {
	s.handles = append(s.handles, handles...)
	s.load.Containers = uint32(len(s.handles))
	if _, err := s.session.Report(b.Context(), func() ([]string, []string, records.Live) { return s.handles, nil, s.load }); err != nil {
		b.Error(err)
	}
}

// BenchmarkPlacement gives the figures for a placement in docs/fleet.md. Each is that
// of one wardenctl: a new client creates a named container, and the host reports it.
func BenchmarkPlacement(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("hosts=", size), func(b *testing.B) {
			etcd, tlsDir, placed := etcdtest.Start(b, etcdtest.Options{}), filepath.Join(b.TempDir(), "tls"), 0
			startStandIns(b, etcd.URL, tlsDir, size)
			create := func(b *testing.B, memory uint64) {
				c, err := fleet.New([]string{etcd.URL}, tlsDir)
				check(b, err)
				defer c.Close()
				placed++
				_, err = c.Create(b.Context(), &proto.CreateRequest{Handle: new(fmt.Sprint("placed-", placed)), Limits: &proto.Limits{MemoryBytes: &memory}})
				check(b, err)
			}
			create(b, 0) // The first divides the fleet.
			idle := idleRates(b, etcd.URL)
			for _, c := range []struct {
				name   string
				memory uint64
			}{{"fits", 1 << 20}, {"fits-nowhere", 1 << 40}} {
				b.Run(c.name, func(b *testing.B) {
					before := metrics(b, etcd.URL)
					for b.Loop() {
						create(b, c.memory)
					}
					for name, rate := range idle {
						before[name] += rate * b.Elapsed().Seconds()
					}
					reportLoad(b, etcd.URL, before, float64(b.N), "op")
				})
			}
		})
	}
}

// idleRates returns what the hosts' leases add to each metric in a second. That is
// no part of a placement's cost, but grows with the time that one takes.
func idleRates(b *testing.B, url string) map[string]float64 {
	before, start := metrics(b, url), time.Now()
	time.Sleep(21 * time.Second) // Each lease is renewed about six times.
	rates := metrics(b, url)
	for name := range rates {
		rates[name] = (rates[name] - before[name]) / time.Since(start).Seconds()
	}
	return rates
}

// startStandIns joins hosts with 100 containers each. One fake server answers for all.
func startStandIns(b *testing.B, url, tlsDir string, size int) {
	store, err := records.Open([]string{url}, nil)
	check(b, err)
	b.Cleanup(store.Close)
	hosts := map[string]*standIn{}
	address := serveOverTLS(b, tlsDir, fakeserver.Start(b, fakeserver.Current(func(request proto.Payload) []proto.Payload {
		handle := request.(*proto.CreateRequest).GetHandle()
		at, err := store.HostsByPrefix(b.Context(), handle) // A real host needs no such request.
		if err != nil {
			b.Error(err)
			return nil
		}
		hosts[at[handle]].add(b, handle)
		return []proto.Payload{&proto.CreateResponse{Handle: &handle}}
	})).Socket)
	for i := range size {
		name := fmt.Sprintf("host-%04d", i)
		host := &standIn{load: records.Live{Address: address, MaxContainers: 1024, MemoryBytes: 64 << 30, Finalized: feature.All().IDs()}}
		host.session, err = store.Join(b.Context(), records.JoinRequest{Name: name, Member: records.Member{ID: name, Features: feature.All()}}, host.load)
		check(b, err)
		handles := make([]string, 100)
		for n := range handles {
			handles[n] = fmt.Sprintf("%05d%06d", i, n)
		}
		host.add(b, handles...)
		hosts[name] = host
	}
}

// serveOverTLS makes certificates, and returns an address that leads to a socket.
func serveOverTLS(b *testing.B, tlsDir, socket string) string {
	_, err := mtls.Issue(tlsDir, "", []string{"127.0.0.1"})
	check(b, err)
	identity, err := mtls.Load(tlsDir)
	check(b, err)
	listener, err := identity.Listen("127.0.0.1:0", slog.New(slog.DiscardHandler))
	check(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			go func() {
				defer outer.Close()
				if inner, err := net.Dial("unix", socket); err == nil {
					defer inner.Close()
					go func() { _, _ = io.Copy(outer, inner) }()
					_, _ = io.Copy(inner, outer)
				}
			}()
		}
	}()
	return listener.Addr().String()
}
