package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/warden/warden/internal/fault"
)

const (
	maxControlBody = 256 << 10
	// controlTimeout leaves time to pull a template's image.
	controlTimeout = 10 * time.Minute
)

// A call is a request to the control API by a known customer.
type call struct {
	w        http.ResponseWriter
	r        *http.Request
	customer *customer
	// ctx outlasts the client, so that no change stops halfway.
	ctx context.Context
}

func (g *Gateway) controlRoutes() http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(*call) error{
		"POST /sandboxes":                 g.create,
		"POST /v2/sandboxes":              g.create,
		"GET /sandboxes":                  g.list,
		"GET /v2/sandboxes":               g.list,
		"GET /sandboxes/{id}":             g.reading(g.describe),
		"GET /sandboxes/{id}/metrics":     g.reading(g.metrics),
		"DELETE /sandboxes/{id}":          g.changing(g.kill),
		"POST /sandboxes/{id}/connect":    g.changing(g.connect),
		"POST /v2/sandboxes/{id}/connect": g.changing(g.connect),
		"POST /sandboxes/{id}/resume":     g.changing(g.connect),
		"POST /sandboxes/{id}/timeout":    g.changing(g.setTimeout),
		"POST /sandboxes/{id}/pause":      g.changing(g.pause),
		"PUT /sandboxes/{id}/network":     g.changing(g.setEgress),
		"POST /sandboxes/{id}/fork":       g.changing(g.fork),
		"POST /sandboxes/{id}/snapshots":  g.changing(g.snapshot),
		"GET /snapshots":                  g.listSnapshots,
		"DELETE /templates/{name...}":     g.deleteSnapshot,
		"GET /sandboxes/metrics":          refuseRoute,
		"/":                               refuseRoute,
	} {
		mux.Handle(pattern, g.authenticated(serve))
	}
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	return mux
}

func refuseRoute(c *call) error {
	return fault.Unsupported.Errorf("this gateway does not support %s %.100q: it has no template builds, volumes, secrets, teams or logs", c.r.Method, c.r.URL.Path)
}

func (g *Gateway) authenticated(serve func(*call) error) http.HandlerFunc {
	attempt := func(w http.ResponseWriter, r *http.Request) error {
		customer := g.customers.withKey(r.Header.Get("X-API-Key"))
		if customer == nil {
			return unauthorized{errors.New("the header X-API-Key does not hold a known key")}
		}
		if err := customer.api.admit(); err != nil {
			return err
		}
		defer customer.api.leave()
		ctx, cancel := context.WithTimeout(g.lifetime, controlTimeout)
		defer cancel()
		return serve(&call{w, r, customer, ctx})
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if err := attempt(w, r); err != nil {
			g.writeError(w, r, err)
		}
	}
}

// own returns the entry of the sandbox that a call names, if it is the caller's.
func (g *Gateway) own(c *call) (*indexEntry, error) {
	if e := g.index.get(c.r.PathValue("id")); e != nil && e.customer == c.customer.name {
		return e, nil
	}
	return nil, errNoSandbox
}

func (g *Gateway) reading(serve func(*call, *sandbox) error) func(*call) error {
	return func(c *call) error {
		e, err := g.own(c)
		if err != nil {
			return err
		}
		s, err := e.load(c.ctx)
		if err != nil {
			return err
		}
		return serve(c, s)
	}
}

// changing is reading with other changes of the sandbox kept out.
func (g *Gateway) changing(serve func(*call, *sandbox) error) func(*call) error {
	return func(c *call) error {
		e, err := g.own(c)
		if err != nil {
			return err
		}
		e.changing.Lock()
		defer e.changing.Unlock()
		return g.reading(serve)(c)
	}
}

// readJSON takes an empty body for an empty object. It refuses unknown fields,
// because to ignore one might be to ignore a restriction.
func readJSON[T any](c *call) (body T, err error) {
	text, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxControlBody))
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return body, fault.Invalid.Wrap(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return body, fault.Invalid.Errorf("the field %.64q cannot be the %.64s that it is", wrong.Field, wrong.Value)
	}
	if err == nil && len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		err = errors.New("something follows the object")
	}
	if err != nil {
		return body, fault.Invalid.Errorf("the request's body: %w", err)
	}
	return body, nil
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}

const defaultTimeout = 5 * time.Minute

// timeout checks a number of seconds from a request.
func (g *Gateway) timeout(seconds *int32) (time.Duration, error) {
	if seconds == nil {
		return min(defaultTimeout, g.MaxTimeout), nil
	}
	timeout := time.Duration(*seconds) * time.Second
	if timeout < 0 || timeout > g.MaxTimeout {
		return 0, fault.Invalid.Errorf("the timeout is %d s, and must be from 0 to %.0f s", *seconds, g.MaxTimeout.Seconds())
	}
	return timeout, nil
}
