package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/proto"
)

// metrics counts requests as they run, and reads all else when it is scraped.
type metrics struct {
	server    *Server
	durations *prometheus.HistogramVec
	errors    *prometheus.CounterVec
}

func newMetrics(s *Server) *metrics {
	return &metrics{
		server: s,
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "request_duration_seconds", Help: "Time from taking up a request to having its reply.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 18),
		}, []string{"type"}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "request_errors_total", Help: "Requests that failed.",
		}, []string{"type"}),
	}
}

// observe counts a request. Type 0 stands for all that could not be decoded.
func (m *metrics) observe(t proto.Message_Type, began time.Time, err error) {
	name := "invalid"
	if t != 0 {
		name = dispatch.Name(t)
	}
	m.durations.WithLabelValues(name).Observe(time.Since(began).Seconds())
	// Looked up either way, so that the series exists before its first error.
	if errors := m.errors.WithLabelValues(name); err != nil {
		errors.Inc()
	}
}

func (m *metrics) handler() http.Handler {
	registry := prometheus.NewRegistry()
	prometheus.WrapRegistererWithPrefix("warden_", registry).MustRegister(
		m.durations, m.errors, m, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, ErrorHandling: promhttp.ContinueOnError})
}

// Describe implements [prometheus.Collector]. Describing nothing leaves the collector unchecked.
func (*metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	series := func(kind prometheus.ValueType, name, help string, labels ...string) func(float64, ...string) {
		desc := prometheus.NewDesc(name, help, labels, nil)
		return func(value float64, values ...string) {
			out <- prometheus.MustNewConstMetric(desc, kind, value, values...)
		}
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

	series(gauge, "connections", "Open client connections.")(float64(len(m.server.registry.greetings())))
	used, size := series(gauge, "pool_used", "Entries of a pool in use.", "pool"), series(gauge, "pool_size", "Entries of a pool.", "pool")
	m.server.host.VisitPools(func(pool string, inUse, entries int) {
		used(float64(inUse), pool)
		size(float64(entries), pool)
	})

	var (
		memory      = series(gauge, "container_memory_bytes", "Memory in use, without inactive page cache.", "handle")
		memoryLimit = series(gauge, "container_memory_limit_bytes", "The memory limit, where there is one.", "handle")
		cpu         = series(counter, "container_cpu_seconds_total", "CPU time used.", "handle")
		disk        = series(gauge, "container_disk_bytes", "Disk space in use.", "handle")
		inodes      = series(gauge, "container_disk_inodes", "Inodes in use.", "handle")
		pids        = series(gauge, "container_pids", "Processes and threads.", "handle")
		jobs        = series(gauge, "container_jobs", "Running jobs.", "handle")
	)
	states := map[string]float64{"active": 0, "paused": 0, "stopped": 0}
	for _, c := range m.server.registry.containers() {
		info, err := c.Describe(nil)
		if err != nil || c.Destroyed() {
			continue
		}
		states[info.GetState()]++
		// A label must be UTF-8, and a handle need not be.
		quoted := strconv.Quote(c.Handle())
		handle, stat := quoted[1:len(quoted)-1], info.GetMemoryStat()
		memory(max(0, float64(stat.GetTotalRss()+stat.GetTotalCache())-float64(stat.GetTotalInactiveFile())), handle)
		if limit := info.GetDetails().GetLimits().GetMemoryBytes(); limit > 0 {
			memoryLimit(float64(limit), handle)
		}
		cpu(time.Duration(info.GetCpuStat().GetUsage()).Seconds(), handle)
		if info.DiskStat != nil {
			disk(float64(info.DiskStat.GetBytesUsed()), handle)
			inodes(float64(info.DiskStat.GetInodesUsed()), handle)
		}
		pids(float64(info.GetDetails().GetPids()), handle)
		jobs(float64(len(info.GetJobIds())), handle)
	}
	containers := series(gauge, "containers", "Containers by state.", "state")
	for state, count := range states {
		containers(count, state)
	}
}
