// Package server serves Warden's protocol: the socket and its connections, the
// registry of containers, their grace time, the health port and the drain.
// To embed the server in another program, call [Run].
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/internal/fdreserve"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// Whatever outlasts these at a drain is left to the next server, as after a crash.
const requestPatience, teardownPatience = 60 * time.Second, 15 * time.Second

// Options configure a [Server].
//
// Deprecated: Other programs cannot build a Config. Use [RunOptions].
type Options struct {
	Config *config.Config
	Log    *slog.Logger
	// InitPath is empty for the warden-init beside the running program.
	InitPath string
	// Gate, if set, may refuse the features beyond the legacy set that a request needs.
	Gate func(needs compat.Features) error
}

// A Server serves from [Start] until [Server.Drain].
//
// Deprecated: Use [Run], and package client to talk to it.
type Server struct {
	config *config.Config
	log    *slog.Logger
	gate   func(compat.Features) error

	host        *container.Host
	table       *dispatch.Table[hooks]
	registry    *registry
	events      events.Broker
	descriptors fdreserve.Reserve
	metrics     *metrics
	budget      *budget
	// socket is the main one, and restricted is nil unless it is configured.
	socket, restricted *watchedListener
	refusing           atomic.Int32

	// draining ends when the drain begins.
	draining   context.Context
	beginDrain context.CancelFunc
	// busy counts the accept loops, connections and reapings.
	busy sync.WaitGroup
	// closers undo Start, last first, once the host is closed.
	closers []func()
}

// Start takes up the containers in the depot and serves the Unix socket.
//
// Deprecated: Use [Run].
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	s, err := newServer(options)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Drain()
		}
	}()
	s.descriptors.Fill()

	// All that can refuse comes before Recover, the first step to change anything.
	for _, path := range s.socketPaths() {
		unlock, err := lockSocket(path)
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, unlock)
	}
	s.host, err = container.Open(container.Options{Config: s.config, Log: s.log, Events: &s.events, Spare: &s.descriptors, InitPath: options.InitPath})
	if err != nil {
		return nil, err
	}
	if err := s.checkHooks(); err != nil {
		return nil, err
	}
	health, err := listenHealth(s.config.HealthPort)
	if err != nil {
		return nil, err
	}
	if health != nil {
		s.closers = append(s.closers, func() { _ = health.Close() })
	}

	recovered, err := s.host.Recover(ctx)
	if err != nil {
		return nil, err
	}
	writable := s.host.ReadOnly() == nil
	s.registry.adopt(recovered, writable)
	if writable {
		for _, c := range recovered {
			c.Registered(func() { s.registry.condemn(c) })
		}
	}
	if err := s.serveSockets(); err != nil {
		return nil, err
	}
	if health != nil {
		s.serveHealth(health)
	}
	return s, nil
}

func newServer(options Options) (_ *Server, err error) {
	s := &Server{config: options.Config, log: options.Log, gate: options.Gate}
	s.draining, s.beginDrain = context.WithCancel(context.Background())
	s.registry = newRegistry(&s.events, s.reap, s.expire)
	s.metrics = newMetrics(s)
	s.budget = newBudget(maxServerBytes, roomPatience)
	s.table, err = dispatch.New[hooks]()
	return s, err
}

// checkHooks refuses to start with a request in the protocol that nothing serves.
func (s *Server) checkHooks() error {
	for _, spec := range requests.All() {
		served := s.table.Handles(spec.Type)
		if spec.Target == requests.Container || spec.Type == proto.Message_Create || spec.Type == proto.Message_Launch {
			served = s.host.Serves(spec.Type)
		}
		if !served {
			return fmt.Errorf("there is no hook Do%s", spec.Type)
		}
	}
	return nil
}

// Serve accepts connections from one more listener, in the background, until
// the drain closes it.
func (s *Server) Serve(listener net.Listener) {
	s.serve(listener, func(*connection) error { return nil })
}

func (s *Server) serve(listener net.Listener, prepare admission) {
	context.AfterFunc(s.draining, func() { _ = listener.Close() })
	s.busy.Go(func() { s.accept(listener, prepare) })
}

// Capacity says what the host has and how much of it is promised.
func (s *Server) Capacity() *proto.CapacityResponse { return s.host.Capacity(s.registry.containers()) }

// Handles returns the containers' handles, oldest first.
func (s *Server) Handles() []string {
	var handles []string
	for _, c := range s.registry.containers() {
		handles = append(handles, c.Handle())
	}
	return handles
}

// Changed yields after Handles or Capacity has changed. It has room for one
// signal and suits one reader.
func (s *Server) Changed() <-chan struct{} { return s.registry.changed }

// Drain stops accepting, closes the connections that are idle or waiting,
// finishes the other requests and returns. Containers and jobs run on.
func (s *Server) Drain() {
	s.beginDrain()
	s.registry.stopReaping()
	idle := make(chan struct{})
	go func() { s.busy.Wait(); close(idle) }()
	select {
	case <-idle:
		s.closeHost()
	case <-time.After(requestPatience):
		s.log.Warn("giving up on requests that are still under way")
	}
	for len(s.closers) > 0 {
		last := len(s.closers) - 1
		s.closers[last]()
		s.closers = s.closers[:last]
	}
}

func (s *Server) closeHost() {
	if s.host == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), teardownPatience)
	defer cancel()
	if err := s.host.Close(ctx, s.registry.containers()); err != nil && !errors.Is(err, context.Canceled) {
		s.log.Warn("failed to clean up", "error", err)
	}
}
