// Package gateway serves E2B's API as a client of a Warden server or a fleet.
//
// A sandbox is a container whose handle is the sandbox's id. All that the gateway
// knows of it is in the container's labels, and its timeout is the container's
// expiry, so the gateway can be killed at any time.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/warden/warden/proto"
)

// Options are the operator's choices.
type Options struct {
	Backend Backend
	Log     *slog.Logger
	// Domain is what follows PORT-ID. in the host names of sandboxes' ports.
	Domain string
	// Templates maps names to root filesystems. Unless it is there, "base" is
	// the server's default.
	Templates map[string]string
	// Limits are those of every sandbox.
	Limits *proto.Limits
	// Internet lets sandboxes reach public addresses.
	Internet   bool
	MaxTimeout time.Duration
	MaxUpload  int64
}

// A Gateway is an [http.Handler].
type Gateway struct {
	Options
	// lifetime bounds the work that outlasts a request.
	lifetime context.Context

	customers customers
	index     index
	guesses   guessLimiter

	control, inside http.Handler
	ports           *http.Transport
}

// Start takes up the sandboxes that exist, and watches over them until ctx ends.
func Start(ctx context.Context, options Options, accounts []Account) (*Gateway, error) {
	if err := checkTemplates(options.Templates); err != nil {
		return nil, err
	}
	g := &Gateway{Options: options, lifetime: ctx}
	g.SetAccounts(accounts)
	g.control, g.inside, g.ports = g.controlRoutes(), g.insideRoutes(), g.portTransport()
	sandboxes, err := g.survey(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes: %w", err)
	}
	for _, s := range sandboxes {
		g.endOrphans(s)
	}
	g.checkRoom(ctx, accounts)
	go g.surveyForever(ctx)
	return g, nil
}

// ServeHTTP sends a request to a sandbox's port, to the API inside a sandbox, or
// to the control API.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, err := parseTarget(r.Host, r.Header)
	switch {
	case err != nil:
		g.writeError(w, r, err)
	case to.id != "" && to.port != envdPort:
		g.servePort(w, r, to)
	case answerPreflight(w, r):
	case to.id != "" || r.URL.Path == "/files":
		g.serveInside(w, r, to.id)
	default:
		g.control.ServeHTTP(w, r)
	}
}

// answerPreflight lets pages of any origin use the SDK. That gives them nothing,
// since no credential is a cookie.
func answerPreflight(w http.ResponseWriter, r *http.Request) bool {
	if r.Header.Get("Origin") == "" {
		return false
	}
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", strings.Join(r.Header.Values("Access-Control-Request-Headers"), ","))
	w.WriteHeader(http.StatusNoContent)
	return true
}

// allowSlowBody lifts the server's deadline for reading a request.
func allowSlowBody(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // Without support there is no deadline.
}

// warn logs a failure that no request can report.
func (g *Gateway) warn(doing string, s *sandbox, err error) {
	if err != nil && g.lifetime.Err() == nil && !errors.Is(err, errNoSandbox) {
		g.Log.Warn("failed to "+doing, "sandbox", s.id, "error", err)
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
