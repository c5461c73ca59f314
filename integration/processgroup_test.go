//go:build !guest

package integration_test

import (
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
)

// HUP stands in for INT and USR2, which the children are kept from in the same
// way: the server outlives it, so it can be sent at every stage of a request.
func TestSignalsToTheProcessGroupFailNoRequest(t *testing.T) {
	h := harness.Start(t, harness.Set("server.warm_containers", 0))
	done := make(chan struct{})
	var signaller sync.WaitGroup
	defer signaller.Wait()
	defer close(done)
	signaller.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				_ = syscall.Kill(-h.Pid(), syscall.SIGHUP)
			}
		}
	})

	for range 3 {
		c := h.Create(nil)
		c.NetIn()
		mustDo(t, c.Client.CopyIn(t.Context(), c.Handle, h.ConfigFile(), "/tmp/copy"))
		if got := c.Output("exec grep SigBlk /proc/self/status"); got != "SigBlk:\t0000000000000000\n" {
			t.Errorf("a job begins with %q", got)
		}
	}
	h.ReloadFirewall()
	awaitLog(t, h, "are restored")
	if log := h.Log(); strings.Contains(log, "signal: hangup") {
		t.Error("the signal ended a child")
	}
}
