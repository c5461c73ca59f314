//go:build !guest

package integration_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// BenchmarkSnapshots takes turns among ways to a first command, for a container
// that has written 10 MiB in 1,000 files, and reports their medians.
func BenchmarkSnapshots(b *testing.B) {
	h := harness.Start(b, harness.Set("server.container_rootfs_path", harness.Debian(b)))
	c := h.Create(nil)
	c.Output("for d in $(seq 20); do mkdir $d; head -c 524288 /dev/urandom | split -b 10486 - $d/; done")
	samples := map[string][]time.Duration{}
	measure := func(name string, request proto.Payload) {
		time.Sleep(time.Second) // The warm pool refills, and the last teardown ends.
		began := time.Now()
		response, err := c.Client.Do(h.Context(), request)
		if err != nil {
			b.Fatal(err)
		}
		if made, ok := response.(interface{ GetHandle() string }); ok {
			defer h.Container(made.GetHandle()).Destroy()
			if _, err := c.Client.Run(h.Context(), &proto.RunRequest{Handle: new(made.GetHandle()), Script: new("true")}); err != nil {
				b.Fatal(err)
			}
		}
		samples[name] = append(samples[name], time.Since(began))
	}
	measure("commit", &proto.CommitRequest{Handle: &c.Handle, Name: new("base")})
	for b.Loop() {
		measure("clone", &proto.CloneRequest{Handle: &c.Handle})
		measure("commit", &proto.CommitRequest{Handle: &c.Handle, Name: new(fmt.Sprint("next", len(samples["commit"])))})
		measure("create", &proto.CreateRequest{})
		measure("create-from-commit", &proto.CreateRequest{Rootfs: new("local:base")})
	}
	for name, times := range samples {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-ms")
	}
}
