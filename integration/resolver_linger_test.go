//go:build !guest

package integration_test

import (
	"testing"

	"github.com/warden/warden/integration/harness"
)

func TestAResolverWithoutContainersServesTheNextAndEndsWithTheServer(t *testing.T) {
	t.Parallel()
	h := harness.Start(t)
	for _, handle := range []string{"first", "second"} {
		member := groupMember(t, h, handle, "shop")
		if got := namesLookup(member, handle); got != member.ip {
			t.Errorf("%s resolves to %q, want %s", handle, got, member.ip)
		}
		mustDo(t, h.DestroyAll())
	}
	h.Drain()
	if pids := namesResolvers(h); len(pids) > 0 {
		t.Errorf("resolvers %v outlast the server", pids)
	}
}
