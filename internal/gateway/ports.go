package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warden/warden/internal/fault"
)

const trafficTokenHeader = "E2b-Traffic-Access-Token"

// portTransport reaches the address ID:PORT through the server, so no port of a
// host is opened and a program may listen on its loopback alone.
func (g *Gateway) portTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			id, _, _ := strings.Cut(address, ":")
			e := g.index.get(id)
			if e == nil {
				return nil, errNoSandbox
			}
			return e.host.Dialer(id)(ctx, network, address)
		},
		// The peer is known by the way to it, and its certificate is its own invention.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout:    10 * time.Second,
		DisableCompression:     true,
		MaxIdleConns:           128,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
	}
}

func (g *Gateway) servePort(w http.ResponseWriter, r *http.Request, to target) {
	if err := g.proxy(w, r, to); err != nil {
		g.writeError(w, r, fromInside(err))
	}
}

func (g *Gateway) proxy(w http.ResponseWriter, r *http.Request, to target) error {
	e, customer, err := g.reachable(to.id)
	if err != nil {
		return err
	}
	if e.trafficToken != "" && !sameSecret(e.trafficToken, r.Header.Get(trafficTokenHeader)) {
		return fault.Denied.Errorf("the sandbox's ports are not public: send its token in the header %s", trafficTokenHeader)
	}
	if err := customer.traffic.admit(); err != nil {
		return err
	}
	defer customer.traffic.leave()
	s, err := g.loadRunning(r.Context(), e)
	if err != nil {
		return err
	}
	allowSlowBody(w)
	(&httputil.ReverseProxy{
		Transport: g.ports, FlushInterval: -1, ErrorLog: slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", fmt.Sprintf("%s:%d", s.id, to.port), p.In.URL.RawQuery
			if slices.Contains(s.HTTPSPorts, to.port) {
				p.Out.URL.Scheme = "https"
			}
			if s.HostMask != "" {
				p.Out.Host = s.maskedHost(to.port)
			}
			p.Out.Header.Del(trafficTokenHeader)
			p.SetXForwarded()
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, cause error) {
			g.Log.Debug("a port did not answer", "sandbox", s.id, "port", to.port, "error", cause)
			g.writeError(w, r, notRunning{errors.New("nothing answers on port " + strconv.Itoa(int(to.port)) + " of the sandbox")})
		},
	}).ServeHTTP(w, r)
	return nil
}

func (s *sandbox) maskedHost(port uint16) string {
	return strings.ReplaceAll(s.HostMask, "${PORT}", strconv.Itoa(int(port)))
}
