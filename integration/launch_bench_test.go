//go:build !guest

package integration_test

import (
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
)

// BenchmarkLaunch times wardenctl from its start to its exit, on a server at rest.
func BenchmarkLaunch(b *testing.B) {
	for name, args := range map[string][]string{
		"attached": {"launch", "--attach", "--rm", "--", "true"},
		"kept":     {"launch", "--", "sleep", "1000"},
		"create":   {"create"},
	} {
		b.Run(name, func(b *testing.B) {
			h := harness.Start(b)
			h.Ctl(args...)
			for b.Loop() {
				b.StopTimer()
				if err := h.DestroyAll(); err != nil {
					b.Fatal(err)
				}
				time.Sleep(time.Second) // The warm pool fills.
				b.StartTimer()
				if result := h.Ctl(args...); result.Status != 0 {
					b.Fatal(result)
				}
			}
		})
	}
}
