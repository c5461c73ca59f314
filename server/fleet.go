package server

import (
	"context"
	"sync"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/membership"
	"github.com/warden/warden/internal/fleetapp"
)

// reported is a server as its fleet sees it.
type reported struct{ *Server }

// Groups returns the groups of each container in turn.
func (r reported) Groups() (groups []string) {
	for _, c := range r.registry.containers() {
		groups = append(groups, c.Groups()...)
	}
	return groups
}

// startInFleet starts a server that is a member of its fleet until leave. The
// fleet's refusal is the error if it is known before the depot is touched, and
// otherwise, as when etcd was down, arrives on refused.
func startInFleet(ctx context.Context, options Options) (srv *Server, leave func(), refused <-chan error, err error) {
	cfg := options.Config
	joining := membership.Options{Fleet: *cfg.Fleet, Depot: cfg.Server.Depot, Features: cfg.Server.Features, Log: options.Log}
	if cfg.Server.Features.Has(feature.FleetApps) {
		// This is a client like any other, of this server too.
		joining.Lead = func(ctx context.Context) error { return fleetapp.Lead(ctx, *cfg.Fleet, options.Log) }
	}
	member, err := membership.New(ctx, joining)
	if err != nil {
		return nil, nil, nil, err
	}
	listener, err := member.Listen()
	if err != nil {
		return nil, nil, nil, err
	}
	options.Gate = member.Gate
	if srv, err = Start(ctx, options); err != nil {
		if listener != nil {
			_ = listener.Close()
		}
		return nil, nil, nil, err
	}

	ctx, stop := context.WithCancel(ctx)
	refusal := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() {
		if listener == nil {
			if listener = member.AwaitAddress(ctx); listener == nil {
				return
			}
		}
		srv.Serve(listener)
		if err := member.Run(ctx, reported{srv}); err != nil {
			refusal <- err
		}
	})
	// Readiness then tells a rolling upgrade that it can go on to the next host.
	member.AwaitJoin()
	return srv, func() { stop(); running.Wait() }, refusal, nil
}
