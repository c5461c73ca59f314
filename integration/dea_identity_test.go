//go:build !guest

package integration_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// deaOlderServer leaves out the features that the agent can do without.
var deaOlderServer = harness.Set("server.disabled_features", []string{"job-details", "container-ids", "grace-time-labels"})

// An observedConn calls a function before each request goes out.
type observedConn struct {
	net.Conn
	before func()
}

func (c observedConn) Write(data []byte) (int, error) {
	c.before()
	return c.Conn.Write(data)
}

// deaAgentOver returns an agent whose connections pass through wrap.
func deaAgentOver(t *testing.T, h *harness.Host, wrap func(net.Conn) net.Conn) (*dea.Agent, *client.Client) {
	server := client.NewWithDialer(func(ctx context.Context) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", h.Socket)
		if err != nil {
			return nil, err
		}
		return wrap(conn), nil
	})
	t.Cleanup(func() { _ = server.Close() })
	return dea.New(dea.Local(server), dea.Options{}), server
}

func deaWorker(t *testing.T) dea.App {
	return dea.App{Name: "web", Droplet: harness.TempDir(t), Command: "exec sleep 1000", NoHealthCheck: true}
}

func TestDEALeavesTheNextContainerOfItsHandleAlone(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	server := h.Client()
	replace := func() {
		mustDo(t, server.Destroy(h.Context(), "web-0"))
		h.Create(&proto.CreateRequest{Handle: new("web-0")})
	}
	wantUntouched := func(when string) {
		t.Helper()
		info, err := server.Info(h.Context(), "web-0")
		if err != nil || info.GetState() != "active" || len(info.GetLabels())+len(info.GetJobIds()) > 0 {
			t.Fatalf("%s: the other container has state %q, labels %v and jobs %v: %v", when, info.GetState(), info.GetLabels(), info.GetJobIds(), err)
		}
		mustDo(t, server.Destroy(h.Context(), "web-0"))
	}
	atEachStep := func() {
		agent := deaAgent(h, dea.Options{})
		for _, at := range []dea.Step{dea.StepFetch, dea.StepExtract, dea.StepStart, dea.StepAfterStart} {
			app := deaWorker(t)
			app.AfterStart = "true"
			app.Progress = func(step dea.Step) {
				if step == at {
					replace()
				}
			}
			if _, err := agent.Start(h.Context(), app); !errors.Is(err, client.ErrUnknownHandle) {
				t.Errorf("replaced before %q: %v", at, err)
			}
			wantUntouched(string(at))
		}
		instance := must(agent.Start(h.Context(), deaWorker(t)))(t)
		replace()
		mustDo(t, instance.Stop(h.Context()))
		wantUntouched("stop")
	}
	atEachStep()

	// With ids there is no moment, between any two requests, at which it is unsafe.
	var countdown atomic.Int32
	agent, _ := deaAgentOver(t, h, func(conn net.Conn) net.Conn {
		return observedConn{conn, func() {
			if countdown.Add(-1) == 0 {
				replace()
			}
		}}
	})
	for request := int32(1); ; request++ {
		countdown.Store(0)
		instance := must(agent.Start(h.Context(), deaWorker(t)))(t)
		countdown.Store(request)
		mustDo(t, instance.Stop(h.Context()))
		if countdown.Load() > 0 {
			break
		}
		wantUntouched("during a stop")
	}

	h.Restart(deaOlderServer)
	atEachStep()
}

func TestDEAReportsOnlyWhatIsTrue(t *testing.T) {
	h := harness.Start(t, onBusybox(t))
	server := h.Client()
	var started, turnAway atomic.Bool
	agent, connections := deaAgentOver(t, h, func(conn net.Conn) net.Conn {
		if turnAway.Swap(false) {
			_ = conn.Close()
			ours, theirs := net.Pipe()
			go func() {
				defer theirs.Close()
				_, _ = theirs.Read(make([]byte, 64<<10))
				_ = proto.Write(theirs, &proto.ErrorResponse{Message: new("too many connections: the limit is 4096")})
			}()
			return ours
		}
		return observedConn{conn, func() {
			if started.Load() {
				return
			}
			entries, _ := server.BulkInfo(h.Context(), &proto.BulkInfoRequest{})
			for _, entry := range entries {
				hasPhase := slices.ContainsFunc(entry.GetInfo().GetLabels(), func(l *proto.Label) bool { return l.GetKey() == "app.phase" })
				if neverReaped := entry.GetInfo().GetDetails().GraceTime == nil; hasPhase != neverReaped {
					t.Errorf("between two requests, has a phase: %t, never reaped: %t", hasPhase, neverReaped)
				}
			}
		}}
	})
	instance := must(agent.Start(h.Context(), deaWorker(t)))(t)
	started.Store(true)

	connections.CloseIdle()
	turnAway.Store(true)
	if err := instance.Stop(h.Context()); !errors.Is(err, client.ErrExhausted) {
		t.Errorf("a Stop whose Hello was refused gave %v", err)
	}
	mustList(t, h, "web-0")

	// Without labels, a running instance must not be taken for one that is gone.
	h.Restart(harness.Set("server.disabled_features", []string{"labels"}))
	mustDo(t, instance.Stop(h.Context()))
	mustList(t, h)
}
