package gateway

import (
	"cmp"
	"crypto/rand"
	"net/http"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const maxForks = 20

type forkResult struct {
	Sandbox *accessBody `json:"sandbox,omitempty"`
	Error   *errorBody  `json:"error,omitempty"`
}

// fork makes copies of a sandbox's files. Each succeeds or fails by itself.
func (g *Gateway) fork(c *call, source *sandbox) error {
	body, err := readJSON[struct {
		Timeout *int32 `json:"timeout"`
		Count   *int32 `json:"count"`
	}](c)
	if err != nil {
		return err
	}
	timeout, err := g.timeout(body.Timeout)
	if err != nil {
		return err
	}
	count := *cmp.Or(body.Count, new(int32(1)))
	if count < 1 || count > maxForks {
		return fault.Invalid.Errorf("the count is %d, and must be from 1 to %d", count, maxForks)
	}
	rules, err := source.egress.rules(g.Internet)
	if err != nil {
		return err
	}
	// One pause for all the copies gives them the same files.
	if count > 1 && source.running() {
		if err := source.host.Pause(c.ctx, source.id); err != nil {
			return err
		}
		defer func() { g.warn("resume after a fork", source, g.thaw(source)) }()
	}
	results := make([]forkResult, count)
	for i := range results {
		s := &sandbox{settings: source.settings, env: source.env, metadata: source.metadata, egress: source.egress}
		if s.TrafficToken != "" {
			s.TrafficToken = rand.Text()
		}
		if err := g.bringUp(c, s, func(labels []*proto.Label) proto.Payload {
			return &proto.CloneRequest{
				Handle: &source.id, NewHandle: &s.id, Labels: labels, ClearLabels: new(true), NetOut: rules, ClearNetOut: new(true),
				NeverReap: new(true), Expiry: s.expiryAfter(timeout),
			}
		}); err != nil {
			results[i].Error = g.refuse(err).body()
		} else {
			results[i].Sandbox = g.access(s)
		}
	}
	writeJSON(c.w, http.StatusCreated, results)
	return nil
}

// thaw ends the pause of a fork. An expiry that only pauses may have been spent
// during it, so that is set again.
func (g *Gateway) thaw(s *sandbox) error {
	if err := s.host.Resume(g.lifetime, s.id); err != nil {
		return err
	}
	_, err := s.host.Do(g.lifetime, &proto.SetExpiryRequest{Handle: &s.id, Expiry: s.info.GetDetails().GetExpiry()})
	return err
}
