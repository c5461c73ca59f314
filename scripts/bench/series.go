package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/warden/warden/integration/harness"
)

// A series is the samples of one latency.
type series []time.Duration

// time adds how long f takes.
func (s *series) time(t harness.TB, f func() error) {
	t.Helper()
	began := time.Now()
	err := f()
	*s = append(*s, time.Since(began))
	check(t, err)
}

// percentile returns the nearest rank, in milliseconds.
func (s series) percentile(p int) float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1].Seconds() * 1000
}

func (s series) median() float64 { return s.percentile(50) }

func (s series) String() string {
	return fmt.Sprintf("%s ms (p99 %s)", figure(s.median()), figure(s.percentile(99)))
}

// figure keeps about three digits, which is more than the noise allows anyway.
func figure(value float64) string {
	switch {
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
