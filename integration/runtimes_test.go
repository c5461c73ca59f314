//go:build !guest

package integration_test

import (
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// The JVM is the host's, so this also shows that it finds its configuration.
func TestRuntimesJavaFitsItsLimits(t *testing.T) {
	c := harness.Start(t).Create(&proto.CreateRequest{Limits: &proto.Limits{MemoryBytes: new(uint64(256 * limitsMiB)), CpuCores: new(1.0)}})
	got := c.Run(`java -XshowSettings:system -XX:+PrintFlagsFinal -version 2>&1 | tr -s ' ' | grep -E 'Limit: |CPU Count| MaxHeapSize'`)
	for _, want := range []string{"Memory Limit: 256.00M", "Effective CPU Count: 1\n", " MaxHeapSize = 132120576 "} {
		if !strings.Contains(got.Stdout, want) {
			t.Errorf("the JVM does not report %q: %v", want, got)
		}
	}
	rootfsExpect(t, c.Run(`cd $(dirname $(readlink -f $(command -v java)))/..; test -s conf/logging.properties && find conf -xtype l`), "")
}
