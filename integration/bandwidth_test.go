package integration_test

import (
	"errors"
	"io"
	"math"
	"net"
	"testing"
	"time"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

// netTransfer sends size bytes and returns how long they took to arrive.
func netTransfer(t *testing.T, from, to net.Conn, size int64) time.Duration {
	t.Helper()
	start := time.Now()
	mustDo(t, to.SetReadDeadline(start.Add(harness.Patience())))
	sent := make(chan error, 1)
	go func() {
		_, err := from.Write(make([]byte, size))
		sent <- err
	}()
	_, err := io.CopyN(io.Discard, to, size)
	mustDo(t, err)
	elapsed := time.Since(start)
	mustDo(t, <-sent)
	return elapsed
}

func netWantBandwidth(t *testing.T, c netContainer, rate, burst uint64) {
	t.Helper()
	s := c.Info().GetBandwidthStat()
	if s.GetInRate() != rate || s.GetOutRate() != rate || s.GetInBurst() != burst || s.GetOutBurst() != burst {
		t.Errorf("bandwidth_stat = %v, want rate %d and burst %d", s, rate, burst)
	}
}

func (c netContainer) limitBandwidth(rate, burst uint64) {
	c.t.Helper()
	reply, err := c.Client.LimitBandwidth(c.t.Context(), c.Handle, rate, burst)
	mustDo(c.t, err)
	if reply.GetRate() != rate || reply.GetBurst() != burst {
		c.t.Errorf("reply = %v, want rate %d and burst %d", reply, rate, burst)
	}
	netWantBandwidth(c.t, c, rate, burst)
}

func TestBandwidthLimitSlowsEachDirection(t *testing.T) {
	h := harness.Start(t)
	c := netCreate(t, h, nil)
	var app net.Listener
	mustDo(t, c.Do(func() (err error) {
		app, err = net.Listen("tcp4", ":80")
		return err
	}))
	outside := netDial(t, h.Outside, "tcp", netAt(h.IP, c.mapPort(netTCP, 0, 80)))
	inside, err := app.Accept()
	mustDo(t, errors.Join(err, app.Close()))
	defer inside.Close()
	netWantBandwidth(t, c, math.MaxUint32, math.MaxUint32)

	// A busy machine can only make a transfer slower, so the bound is safe.
	const rate, burst, size = 200_000, 20_000, 120_000
	expectSlow := func() {
		t.Helper()
		const least = time.Second * (size - burst) / rate
		in, out := netTransfer(t, outside, inside, size), netTransfer(t, inside, outside, size)
		t.Logf("%d bytes took %v in and %v out", size, in, out)
		if min(in, out) < least {
			t.Errorf("want at least %v each", least)
		}
	}
	c.limitBandwidth(rate, burst)
	expectSlow()
	h.Kill()
	h.Start()
	netWantBandwidth(t, c, rate, burst)
	expectSlow()

	// At the old rate, this would outlast the deadline.
	large := int64(1.2 * rate * harness.Patience().Seconds())
	c.limitBandwidth(1<<33, 1<<20)
	netTransfer(t, outside, inside, large)
	netTransfer(t, inside, outside, large)

	c.limitBandwidth(rate, 1) // a burst below the MTU still lets packets through
	expectSlow()
}

func TestBandwidthLimitEdges(t *testing.T) {
	h := harness.Start(t)
	c := netCreate(t, h, nil)
	_, err := c.Client.LimitBandwidth(t.Context(), c.Handle, 0, 1000)
	mustFail(t, err, "at least 1")
	netWantBandwidth(t, c, math.MaxUint32, math.MaxUint32)

	mustDo(t, c.Client.Stop(t.Context(), &proto.StopRequest{Handle: &c.Handle}))
	c.limitBandwidth(math.MaxUint64, math.MaxUint64)
}
