package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
)

// Any local user can reach the health port, and must not use up our descriptors.
const maxHealthConnections = 64

// listenHealth returns nil if the health port is off.
func listenHealth(port uint16) (net.Listener, error) {
	if port == 0 {
		return nil, nil
	}
	listener, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("health port: %w", err), "choose another health_check_server.port, or 0 for none")
	}
	return netutil.LimitListener(listener, maxHealthConnections), nil
}

func (s *Server) serveHealth(listener net.Listener) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	if s.config.Server.Features.Has(feature.Metrics) {
		mux.Handle("GET /metrics", s.metrics.handler())
	}
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(s.draining, func() { _ = server.Close() })
	s.busy.Go(func() { _ = server.Serve(listener) }) // ends only by Close
}
