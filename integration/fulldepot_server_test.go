//go:build !guest

package integration_test

import (
	"path/filepath"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func TestServerOnAFullDepot(t *testing.T) {
	h := startSmallDepot(t)
	h.step("passes over a warm container that lost data", testFailedWarmDiskIsNotUsed)
	h.step("remembers changes of state", testFullDepotKeepsRecords)
}

func testFullDepotKeepsRecords(t *testing.T, h smallDepot) {
	resumed, paused, stopped, destroyed := h.create(4), h.create(4), h.create(4), h.create(4)
	for _, c := range []*harness.Container{resumed, paused, stopped, destroyed} {
		h.writeBack(c.Info().GetContainerPath())
	}
	ctx, api := h.Context(), h.Client()
	mustDo(t, api.Pause(ctx, resumed.Handle))
	for _, request := range []func() error{
		func() error { return api.Resume(ctx, resumed.Handle) },
		func() error { return api.Pause(ctx, paused.Handle) },
		func() error { return api.Destroy(ctx, destroyed.Handle) },
		func() error { return api.Stop(ctx, &proto.StopRequest{Handle: &stopped.Handle}) },
	} {
		h.fill()
		mustDo(t, request())
	}
	h.Kill()
	h.fill()
	h.Start()
	mustList(t, h.Host, resumed.Handle, paused.Handle, stopped.Handle)
	wantState(t, resumed, "active")
	wantState(t, paused, "paused")
	wantState(t, stopped, "stopped")

	h.free()
	h.Sh(`mkdir "$1/filler"; cd "$1/filler"; ! seq 2048 | xargs touch 2>/dev/null`, h.Depot)
	_, err := api.Create(ctx, &proto.CreateRequest{})
	wantDepotFull(t, err)
	mustDo(t, api.Resume(ctx, paused.Handle))
}

func testFailedWarmDiskIsNotUsed(t *testing.T, h smallDepot) {
	var warm string
	harness.WaitFor(t, "a warm container", func() bool {
		dirs := must(filepath.Glob(h.Depot + "/*/allocation.json"))(t)
		if len(dirs) != 1 {
			return false
		}
		warm = filepath.Dir(dirs[0])
		// Its link is the last thing to be made.
		return h.Exec("ip", "link", "show", "w-"+filepath.Base(warm)+"-0").Status == 0
	})
	h.fill()
	h.Sh(`head -c 1M /dev/zero >"$1/tmp/lost"`, warm)
	if h.writeBack(warm) {
		t.Error("the data was stored")
	}
	h.free()
	c := h.Create(nil)
	if c.Info().GetContainerPath() == warm {
		t.Error("the container got the failed disk")
	}
	c.Output("echo fine >/tmp/file")
}
