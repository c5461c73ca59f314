//go:build !guest

package membership

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/internal/testing/etcdtest"
	"github.com/warden/warden/internal/testing/testhost"
	"github.com/warden/warden/proto"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// A handleList stands in for a server, since one machine cannot hold the
// containers of a thousand hosts. etcd sees the same requests.
type handleList struct {
	mu      sync.Mutex
	handles []string
	changed chan struct{}
}

func (l *handleList) Changed() <-chan struct{} { return l.changed }

func (*handleList) Groups() []string { return nil }

func (l *handleList) Handles() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.handles)
}

func (l *handleList) Capacity() *proto.CapacityResponse {
	return &proto.CapacityResponse{
		Containers: new(uint32(len(l.Handles()))), MaxContainers: new(uint32(1024)),
		MemoryBytes: new(uint64(64 << 30)), DiskBytes: new(uint64(1 << 40)), Cpus: new(uint32(16)),
	}
}

func (l *handleList) add(handle string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handles = append(l.handles, handle)
	records.Signal(l.changed)
}

// BenchmarkEtcdLoad gives the figures for idle hosts in docs/fleet.md, from etcd's own metrics.
func BenchmarkEtcdLoad(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("hosts=", size), func(b *testing.B) {
			etcd := etcdtest.Start(b, etcdtest.Options{})
			store, err := records.Open([]string{etcd.URL}, nil)
			check(b, err)
			b.Cleanup(store.Close)
			joinAll(b, etcd.URL, store, size)

			b.Run("idle", func(b *testing.B) {
				before := metrics(b, etcd.URL)
				for b.Loop() {
					time.Sleep(auditInterval)
				}
				reportLoad(b, etcd.URL, before, float64(size)*b.Elapsed().Seconds(), "host/s")
			})
		})
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// joinAll starts members with 100 containers each, and waits until etcd has them.
func joinAll(b *testing.B, url string, store *records.Store, size int) {
	const containers = 100
	dir := b.TempDir()
	_, err := mtls.Issue(filepath.Join(dir, "tls"), "", nil)
	check(b, err)
	var members sync.WaitGroup
	b.Cleanup(members.Wait)
	for i := range size {
		name := fmt.Sprintf("host-%04d", i)
		server := &handleList{changed: make(chan struct{}, 1)}
		for n := range containers {
			server.add(fmt.Sprintf("%05d%06d", i, n))
		}
		m, err := New(b.Context(), Options{
			Fleet: config.Fleet{Etcd: []string{url}, Name: name, Listen: name + ":7777", TLSDir: filepath.Join(dir, "tls")},
			Depot: filepath.Join(dir, name), Features: feature.All(), Log: slog.New(slog.DiscardHandler),
		})
		check(b, err)
		members.Go(func() {
			if err := m.Run(b.Context(), server); err != nil {
				b.Error(err)
			}
		})
		m.AwaitJoin()
	}
	for start := time.Now(); ; time.Sleep(time.Second) {
		hosts, err := store.HostsByHandle(b.Context())
		if len(hosts) == size*containers {
			break
		} else if time.Since(start) > time.Minute {
			b.Fatalf("etcd has %d handles: %v", len(hosts), err)
		}
	}
	time.Sleep(time.Second) // for the last member's duties to start
}

// metrics returns etcd's metrics, each summed over its labels.
func metrics(b *testing.B, url string) map[string]float64 {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url + "/metrics")
	check(b, err)
	sums := map[string]float64{}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		words := strings.Fields(lines.Text())
		if value, err := strconv.ParseFloat(words[len(words)-1], 64); err == nil {
			name, _, _ := strings.Cut(words[0], "{")
			sums[name] += value
		}
	}
	check(b, errors.Join(lines.Err(), response.Body.Close()))
	return sums
}

func reportLoad(b *testing.B, url string, before map[string]float64, units float64, per string) {
	after := metrics(b, url)
	spent := func(name string) float64 { return (after[name] - before[name]) / units }
	b.ReportMetric(spent("grpc_server_msg_received_total"), "requests/"+per)
	b.ReportMetric(spent("etcd_server_proposals_committed_total"), "writes/"+per)
	b.ReportMetric(spent("etcd_network_client_grpc_received_bytes_total")+spent("etcd_network_client_grpc_sent_bytes_total"), "bytes/"+per)
	b.ReportMetric(spent("process_cpu_seconds_total")*1e3, "cpu-ms/"+per)
	b.ReportMetric(after["process_resident_memory_bytes"]/(1<<20), "rss-MiB")
	b.ReportMetric(after["etcd_mvcc_db_total_size_in_bytes"]/(1<<20), "db-MiB")
}
