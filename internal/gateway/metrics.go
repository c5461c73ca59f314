package gateway

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warden/warden/internal/fault"
)

// maxSamples is ten minutes of surveys.
const maxSamples = int(10 * time.Minute / surveyInterval)

type sample struct {
	Time      time.Time `json:"timestamp"`
	UnixTime  int64     `json:"timestampUnix"`
	CPUCount  int       `json:"cpuCount"`
	CPUUsed   float64   `json:"cpuUsedPct"`
	MemTotal  uint64    `json:"memTotal"`
	MemUsed   uint64    `json:"memUsed"`
	MemCache  uint64    `json:"memCache"`
	DiskTotal uint64    `json:"diskTotal"`
	DiskUsed  uint64    `json:"diskUsed"`

	cpuTime time.Duration
}

// A history is a sandbox's recent usage. It is all that a restart of the gateway loses.
type history struct {
	mu      sync.Mutex // guards samples
	samples []sample
}

func (h *history) all() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}

func (h *history) record(next sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(0, len(h.samples)+1-maxSamples):], next)
}

// sample returns the usage now. That of the CPU is the mean since the last
// sample that was recorded, or else since the sandbox started.
func (h *history) sample(s *sandbox) sample {
	now, memory := time.Now().UTC(), s.info.GetMemoryStat()
	next := sample{
		Time: now, UnixTime: now.Unix(), CPUCount: s.cpuCount(), cpuTime: time.Duration(s.info.GetCpuStat().GetUsage()),
		MemTotal: s.limits().GetMemoryBytes(), MemUsed: memory.GetTotalRss(), MemCache: memory.GetTotalCache(),
		DiskTotal: s.limits().GetDiskBytes(), DiskUsed: s.info.GetDiskStat().GetBytesUsed(),
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	last := sample{Time: s.Started}
	if len(h.samples) > 0 {
		last = h.samples[len(h.samples)-1]
	}
	share := float64(next.cpuTime-last.cpuTime) / float64(max(now.Sub(last.Time), 1)) / s.cores()
	next.CPUUsed = math.Round(10000*min(max(share, 0), 1)) / 100
	return next
}

func (g *Gateway) metrics(c *call, s *sandbox) error {
	query := c.r.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if startErr != nil || endErr != nil {
		return fault.Invalid.Errorf("start and end must be Unix times in seconds")
	}
	e, err := g.own(c)
	if err != nil {
		return err
	}
	samples := append(e.usage.all(), e.usage.sample(s))
	writeJSON(c.w, http.StatusOK, slices.DeleteFunc(samples, func(s sample) bool { return s.UnixTime < start || s.UnixTime > end }))
	return nil
}
