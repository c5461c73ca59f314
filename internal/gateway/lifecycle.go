package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func (g *Gateway) kill(c *call, s *sandbox) error {
	if err := g.destroy(c.ctx, s); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (g *Gateway) destroy(ctx context.Context, s *sandbox) error {
	// Destroy alone would give the processes time to end by themselves.
	if err := s.stop(ctx); err != nil {
		return err
	}
	if _, err := g.Backend.Do(ctx, &proto.DestroyRequest{Handle: &s.id}); err != nil {
		return err
	}
	g.index.remove(s.id)
	g.Log.Info("killed a sandbox", "customer", s.customer, "sandbox", s.id)
	return nil
}

func (s *sandbox) stop(ctx context.Context) error {
	return s.host.Stop(ctx, &proto.StopRequest{Handle: &s.id, Kill: new(true)})
}

func (s *sandbox) setExpiry(ctx context.Context, timeout time.Duration) error {
	_, err := s.host.Do(ctx, &proto.SetExpiryRequest{Handle: &s.id, Expiry: s.expiryAfter(timeout)})
	return err
}

func (g *Gateway) setTimeout(c *call, s *sandbox) error {
	body, err := readJSON[struct {
		Timeout *int32 `json:"timeout"`
	}](c)
	if err != nil {
		return err
	}
	timeout, err := g.timeout(body.Timeout)
	switch {
	case err != nil:
		return err
	case body.Timeout == nil:
		return fault.Invalid.Errorf("the request has no timeout")
	case !s.running():
		return fault.WrongState.Errorf("the sandbox is paused, and has no timeout until you connect to it")
	}
	if err := s.setExpiry(c.ctx, timeout); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// pause freezes a sandbox or, if its memory is not wanted, ends its processes.
func (g *Gateway) pause(c *call, s *sandbox) error {
	body, err := readJSON[struct {
		Memory *bool `json:"memory"`
	}](c)
	switch {
	case err != nil:
		return err
	case !s.running():
		return fault.WrongState.Errorf("the sandbox is paused already")
	case isFalse(body.Memory):
		err = s.stop(c.ctx)
	default:
		err = s.host.Pause(c.ctx, s.id)
	}
	// This comes second, so that a crash never leaves a sandbox running without a timeout.
	if err == nil {
		_, err = s.host.Do(c.ctx, &proto.SetExpiryRequest{Handle: &s.id, Never: new(true)})
	}
	if err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// connect resumes a paused sandbox, and never shortens the timeout of a running one.
func (g *Gateway) connect(c *call, s *sandbox) error {
	body, err := readJSON[struct {
		Timeout *int32 `json:"timeout"`
		Memory  *bool  `json:"memory"`
	}](c)
	if err != nil {
		return err
	}
	timeout, err := g.timeout(body.Timeout)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if end, _ := s.end(); !s.running() {
		status, err = http.StatusCreated, s.resume(c.ctx, timeout, !isFalse(body.Memory))
	} else if time.Until(end) < timeout {
		err = s.setExpiry(c.ctx, timeout)
	}
	if err != nil {
		return err
	}
	writeJSON(c.w, status, g.access(s))
	return nil
}

func (s *sandbox) frozen() bool { return s.info.GetState() == "paused" }

func (s *sandbox) resume(ctx context.Context, timeout time.Duration, keepMemory bool) error {
	// At least a second, or the expiry could be spent before the sandbox runs.
	if err := s.setExpiry(ctx, max(timeout, time.Second)); err != nil {
		return err
	}
	if s.frozen() && keepMemory {
		return s.host.Resume(ctx, s.id)
	}
	if err := s.stop(ctx); err != nil {
		return err
	}
	_, err := s.host.Start(ctx, s.id)
	return err
}

// loadRunning is load for a request that needs the sandbox's processes. It wakes
// a sandbox that has asked for that.
func (g *Gateway) loadRunning(ctx context.Context, e *indexEntry) (*sandbox, error) {
	s, err := e.load(ctx)
	if err != nil || s.running() {
		return s, err
	}
	// The pause may be that of a fork or a snapshot, which ends with the lock.
	e.changing.Lock()
	defer e.changing.Unlock()
	if s, err = e.load(ctx); err != nil || s.running() {
		return s, err
	}
	if !s.frozen() || s.AutoResume == 0 {
		return nil, errPaused
	}
	if err := s.resume(g.lifetime, s.AutoResume, true); err != nil {
		return nil, err
	}
	return e.load(ctx)
}
