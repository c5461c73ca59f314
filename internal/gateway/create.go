package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/inittool"
	"github.com/warden/warden/proto"
)

const defaultUser = "user"

type createBody struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int32            `json:"timeout"`
	Metadata            map[string]string `json:"metadata"`
	EnvVars             map[string]string `json:"envVars"`
	AllowInternetAccess *bool             `json:"allow_internet_access"`
	Network             struct {
		egressBody
		AllowPublicTraffic *bool    `json:"allowPublicTraffic"`
		MaskRequestHost    string   `json:"maskRequestHost"`
		HTTPSPorts         []uint16 `json:"httpsPorts"`
	} `json:"network"`
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	// Secure changes nothing: every sandbox needs its token.
	Secure bool `json:"secure"`

	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`
	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

// parseCreate returns the sandbox that a request asks for, with no identity yet.
func (g *Gateway) parseCreate(body createBody) (s *sandbox, timeout time.Duration, err error) {
	if timeout, err = g.timeout(body.Timeout); err != nil {
		return nil, 0, err
	}
	s = &sandbox{env: body.EnvVars, metadata: body.Metadata}
	s.Template, s.HostMask, s.HTTPSPorts = cmp.Or(body.TemplateID, baseTemplate), body.Network.MaskRequestHost, body.Network.HTTPSPorts
	if isFalse(body.Network.AllowPublicTraffic) {
		s.TrafficToken = rand.Text()
	}
	if body.AutoPause {
		if s.OnTimeout = proto.Expiry_PAUSE; isFalse(body.AutoPauseMemory) {
			s.OnTimeout = proto.Expiry_STOP
		}
	}
	if body.AutoResume.Enabled {
		s.AutoResume = min(max(timeout, defaultTimeout), g.MaxTimeout)
	}
	switch {
	case body.MCP != nil:
		err = unsupported("MCP servers in sandboxes")
	case len(body.IAM) > 0:
		err = unsupported("identity tokens")
	case len(body.VolumeMounts) > 0:
		err = unsupported("volumes")
	case body.AutoResume.Enabled && s.OnTimeout != proto.Expiry_PAUSE:
		err = fault.Invalid.Errorf("autoResume needs an autoPause that keeps memory")
	case slices.Contains(s.HTTPSPorts, envdPort), slices.Contains(s.HTTPSPorts, 0):
		err = fault.Invalid.Errorf("httpsPorts cannot hold 0 or %d", envdPort)
	case !httpguts.ValidHostHeader(s.maskedHost(1)):
		err = fault.Invalid.Errorf("maskRequestHost %.64q is not a host", s.HostMask)
	default:
		s.egress, err = body.Network.parse(body.AllowInternetAccess)
	}
	return s, timeout, cmp.Or(err, checkEnv(s.env))
}

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fault.Invalid.Errorf("the variable %.64q cannot be in an environment", name)
		}
	}
	return nil
}

func (g *Gateway) create(c *call) error {
	body, err := readJSON[createBody](c)
	if err != nil {
		return err
	}
	s, timeout, err := g.parseCreate(body)
	if err != nil {
		return err
	}
	rules, err := s.egress.rules(g.Internet)
	if err != nil {
		return err
	}
	t, err := g.findTemplate(c.ctx, c.customer, s.Template)
	if err != nil {
		return err
	}
	if maps.Copy(t.env, s.env); len(t.env) > 0 {
		s.env = t.env
	}
	err = g.bringUp(c, s, func(labels []*proto.Label) proto.Payload {
		return &proto.CreateRequest{
			Handle: &s.id, Rootfs: t.rootfs, Labels: labels, Limits: g.Limits, NetOut: rules,
			NeverReap: new(true), Expiry: s.expiryAfter(timeout), AllowSetuid: new(true), OnOom: new(proto.CreateRequest_KILL),
		}
	})
	if err != nil {
		return err
	}
	// A client that has gone will never learn the id.
	if err := cmp.Or(g.finishCreate(c.ctx, s, t, timeout), c.r.Context().Err()); err != nil {
		g.warn("destroy a sandbox that could not be set up", s, g.destroy(c.ctx, s))
		return err
	}
	writeJSON(c.w, http.StatusCreated, g.access(s))
	return nil
}

// bringUp gives a sandbox its identity, and sends the request that makes its container.
func (g *Gateway) bringUp(c *call, s *sandbox, request func([]*proto.Label) proto.Payload) error {
	s.id, s.customer = newID(), c.customer.name
	s.Handle, s.Started, s.AccessToken = s.id, time.Now().UTC(), rand.Text()
	labels, err := s.labels()
	if err != nil {
		return err
	}
	release, err := g.reserve(c.ctx, c.customer, s.id)
	if err != nil {
		return err
	}
	defer release()
	if _, err := g.Backend.Do(c.ctx, request(labels)); err != nil {
		return g.operatorsMatter("make a sandbox", c, err)
	}
	if s.host, err = g.Backend.host(c.ctx, s.id); err != nil {
		return err
	}
	g.index.add(s)
	g.Log.Info("created a sandbox", "customer", s.customer, "sandbox", s.id, "template", s.Template)
	return nil
}

func (g *Gateway) finishCreate(ctx context.Context, s *sandbox, t template, timeout time.Duration) error {
	// The time that it took to pull an image is not the customer's.
	if time.Since(s.Started) > time.Second {
		if err := s.setExpiry(ctx, timeout); err != nil {
			return fmt.Errorf("the timeout passed while the sandbox was made: %w", err)
		}
	}
	if t.prepared {
		return nil
	}
	_, err := g.runTool(ctx, s, "root", inittool.AddUser, defaultUser)
	if failure, ok := errors.AsType[*inittool.Failure](err); ok {
		return fault.Invalid.Errorf("the template %q cannot have the user %q: %s", s.Template, defaultUser, failure.Message)
	}
	return err
}
