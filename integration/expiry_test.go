//go:build !guest

package integration_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

func expiryIn(d time.Duration, action proto.Expiry_Action) *proto.Expiry {
	return &proto.Expiry{TimeMs: new(time.Now().Add(d).UnixMilli()), Action: &action}
}

func TestExpiryEndsAContainerThatIsInUse(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	spared := h.Create(&proto.CreateRequest{Expiry: expiryIn(time.Hour, proto.Expiry_DESTROY)})
	doomed := h.Create(&proto.CreateRequest{Expiry: expiryIn(time.Hour, proto.Expiry_DESTROY)})
	job := doomed.Spawn("trap '' TERM; sleep 1000")
	ctlOK(t, h, "expiry", doomed.Handle, "--expire", "1")
	if _, err := doomed.Client.Link(h.Context(), doomed.Handle, job); err != nil && !errors.Is(err, client.ErrUnknownHandle) {
		t.Fatal(err)
	}
	awaitGone(t, h, doomed.Handle)

	for action, state := range map[string]string{"pause": "paused", "stop": "stopped"} {
		ctlOK(t, h, "expiry", spared.Handle, "--expire", "0", "--on_expiry", action)
		harness.WaitFor(t, "the expiry to be spent", func() bool { return ctlOK(t, h, "expiry", spared.Handle) == "" })
		if got := spared.Info().GetState(); got != state {
			t.Errorf("after an expiry with %s the container is %s", action, got)
		}
		ctlOK(t, h, map[string]string{"pause": "resume", "stop": "start"}[action], spared.Handle)
	}

	_, err := h.Client().Create(h.Context(), &proto.CreateRequest{Expiry: &proto.Expiry{TimeMs: new(time.Now().Unix())}})
	if !errors.Is(err, client.ErrInvalid) {
		t.Errorf("an expiry in seconds: %v", err)
	}
}

func TestExpiryOutlastsTheServer(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	ctlOK(t, h, "create", "lifted", "--expire", "1h")
	ctlOK(t, h, "create", "later", "--expire", "2099-01-02T03:04:05Z")
	ctlOK(t, h, "clone", "later", "copy")
	ctlOK(t, h, "expiry", "lifted", "--never")
	due := expiryIn(time.Second, proto.Expiry_DESTROY)
	h.Create(&proto.CreateRequest{Handle: new("due"), Expiry: due})
	h.Kill()
	harness.WaitFor(t, "the time to pass", func() bool { return time.Now().UnixMilli() > due.GetTimeMs() })
	h.Start()
	awaitGone(t, h, "due")
	for handle, want := range map[string]string{"lifted": "", "copy": "", "later": "expiry.time_ms : 4071006245000\nexpiry.action : DESTROY\n"} {
		if got := ctlOK(t, h, "expiry", handle); got != want {
			t.Errorf("the expiry of %s is %q, want %q", handle, got, want)
		}
	}

	// A server that would never end the container must not take it over.
	h.Restart(harness.Set("server.disabled_features", []string{"expiry"}))
	if result := h.Ctl("create"); result.Status == 0 || !strings.Contains(result.Stderr, "expiry") {
		t.Errorf("Create on a server without the feature: %v", result)
	}
	h.Restart(harness.Unset("server.disabled_features"))
}

func TestExecTellsThePid(t *testing.T) {
	t.Parallel()
	h := harness.Start(t, onBusybox(t))
	c := h.Create(nil)
	response, err := c.Client.Do(h.Context(), &proto.ExecRequest{Handle: &c.Handle, Argv: []string{"sh", "-c", "echo $$"}})
	mustDo(t, err)
	started := response.(*proto.ExecResponse)
	if got := c.Link(started.GetJobId()).GetStdout(); got != fmt.Sprintln(started.GetPid()) {
		t.Errorf("Exec told the pid %d, and the process has %s", started.GetPid(), got)
	}
}
