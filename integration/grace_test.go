//go:build !guest

package integration_test

import (
	"strings"
	"testing"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// The tests watch the log, since a connection that looked would be a reference.
func awaitReaping(t *testing.T, h *harness.Host, handle string) {
	t.Helper()
	harness.WaitFor(t, "the reaping of "+handle, func() bool { return strings.Contains(h.Log(), "destroy handle="+handle+" ") })
}

// createAndLeave makes a container on a connection that it then closes, after
// calling before if that is not nil.
func createAndLeave(t *testing.T, h *harness.Host, req *proto.CreateRequest, before func()) {
	t.Helper()
	conn := h.Connect()
	if reply, ok := conn.Call(req).(*proto.CreateResponse); !ok {
		t.Fatalf("Create got %v", reply)
	}
	if before != nil {
		before()
	}
	mustDo(t, conn.Close())
}

func TestGraceTime(t *testing.T) {
	h := harness.Start(t, onBusybox(t), harness.Set("server.container_grace_time", 1))
	zero := new(uint32(0))
	namer, opener := h.Connect(), (*harness.Conn)(nil)
	mustPing(t, namer)

	createAndLeave(t, h, &proto.CreateRequest{Handle: new("existed"), GraceTime: zero}, func() {
		opener = h.Connect()
		mustPing(t, opener)
	})
	createAndLeave(t, h, &proto.CreateRequest{Handle: new("forever"), GraceTime: zero, NeverReap: new(true)}, nil)
	// Each connection below refers to the earlier containers too, until it closes.
	createAndLeave(t, h, &proto.CreateRequest{Handle: new("named"), GraceTime: zero}, func() {
		namer.Call(&proto.InfoRequest{Handle: new("named")})
	})
	createAndLeave(t, h, &proto.CreateRequest{Handle: new("patient"), GraceTime: new(uint32(3600))}, nil)
	createAndLeave(t, h, &proto.CreateRequest{Handle: new("default")}, nil)

	// By the time that one second is over, so is zero.
	awaitReaping(t, h, "default")
	mustList(t, h, "existed", "forever", "named", "patient")
	mustDo(t, namer.Close())
	awaitReaping(t, h, "named")
	mustDo(t, opener.Close())
	awaitReaping(t, h, "existed")

	conn := h.Connect()
	conn.Call(&proto.SetGraceTimeRequest{Handle: new("forever"), GraceTime: new(uint32(1))})
	conn.Call(&proto.SetGraceTimeRequest{Handle: new("patient"), NeverReap: new(true)})
	h.Kill()
	h.Start()
	awaitReaping(t, h, "forever")
	if res, _ := h.Connect().Call(&proto.SetGraceTimeRequest{Handle: new("patient")}).(*proto.SetGraceTimeResponse); !res.GetNeverReap() {
		t.Errorf("after a restart the grace time is %v", res)
	}
}

func TestMonitorsKeepNoContainer(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	createAndLeave(t, h, &proto.CreateRequest{Handle: new("watched"), GraceTime: new(uint32(0))}, func() {
		h.Connect().Call(&proto.EventsRequest{})
		h.Connect().Call(&proto.BulkInfoRequest{Handles: []string{"watched"}})
	})
	awaitReaping(t, h, "watched")
}

func TestClientThatLeavesALinkLetsGo(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	conn := h.Connect()
	conn.Call(&proto.CreateRequest{Handle: new("linked"), GraceTime: new(uint32(0))})
	job := conn.Call(&proto.SpawnRequest{Handle: new("linked"), Script: new("exec sleep 1000")}).(*proto.SpawnResponse).JobId
	conn.Send(&proto.LinkRequest{Handle: new("linked"), JobId: job})
	mustDo(t, conn.Close())
	awaitReaping(t, h, "linked")
}
