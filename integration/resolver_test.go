package integration_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// The resolver's cgroup is made differently on v1 and v2, so the guest runs this too.
func TestTheResolverHasACgroupWhileItIsNeeded(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	hasCgroup := func() bool {
		return slices.ContainsFunc(h.Leftovers(), func(item string) bool {
			return strings.HasPrefix(item, "cgroup ") && strings.Contains(item, "/resolver-")
		})
	}
	h.Create(&proto.CreateRequest{Handle: new("web"), Groups: []string{"shop"}, NeverReap: new(true)})
	h.Restart()
	if result := h.Ctl("run", "web", "nslookup web."); result.Status != 0 || !hasCgroup() {
		t.Errorf("a lookup gives %v, and the host has %q", result, h.Leftovers())
	}
	mustDo(t, h.DestroyAll())
	harness.WaitFor(t, "the resolver's cgroup to go", func() bool { return !hasCgroup() })
}
