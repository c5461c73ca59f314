//go:build !guest

package integration_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// rounds is how often a race is tried. The guest is too slow for many.
func rounds(n int) int {
	if harness.InGuest() {
		return 2
	}
	return n
}

func TestEventsAreTrueWhenTheyArrive(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	events, actor, watcher, handle := h.Connect(), h.Connect(), h.Connect(), new("c")
	events.Call(&proto.EventsRequest{})
	await := func(kind string) {
		for events.Receive().(*proto.EventsResponse).GetType() != kind {
			continue
		}
	}
	for range rounds(20) {
		actor.Send(&proto.CreateRequest{Handle: handle})
		await("create")
		if reply, ok := watcher.Call(&proto.InfoRequest{Handle: handle}).(*proto.InfoResponse); !ok {
			t.Fatalf("Info after the create event got %v", reply)
		}
		actor.Send(&proto.DestroyRequest{Handle: handle})
		await("destroy")
		if listed := watcher.Call(&proto.ListRequest{}).(*proto.ListResponse).GetHandles(); len(listed) > 0 {
			t.Fatalf("List after the destroy event has %q", listed)
		}
		actor.Receive()
		actor.Receive()
	}
}

func TestRequestsThatEndJobsOvertakeNoRun(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	older, ender := h.Connect(), h.Connect()
	mustPing(t, older)
	for round := range rounds(24) {
		c := h.Create(nil)
		// The server may not even have accepted a new connection yet.
		runner := older
		if round%2 == 1 {
			runner = h.Connect()
		}
		runner.Send(&proto.RunRequest{Handle: &c.Handle, Script: new("exec sleep 1000")})
		if round%4 < 2 {
			ender.Call(&proto.DestroyRequest{Handle: &c.Handle})
		} else {
			ender.Call(&proto.StopRequest{Handle: &c.Handle})
		}
		reply := runner.Receive()
		if ran, _ := reply.(*proto.RunResponse); ran.GetExitStatus() != 255 {
			t.Fatalf("round %d: Run got %v", round, reply)
		}
	}
}

func TestListKeepsItsOrderAcrossARestart(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	var want []string
	for i := range 6 {
		want = append(want, h.Create(&proto.CreateRequest{Handle: new(fmt.Sprint(9 - i))}).Handle)
	}
	for range 2 {
		if got := must(h.Client().List(h.Context()))(t); !slices.Equal(got, want) {
			t.Errorf("List is %q, want %q", got, want)
		}
		h.Restart()
	}
}
