package ctl

import (
	"context"

	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fleetapp"
)

// fleetApps returns the hosts of the session's fleet, and its store if it has one.
func (s *session) fleetApps(ctx context.Context) (app.Hosts, app.Store, error) {
	apps, err := s.openFleetApps(ctx)
	if err != nil {
		return nil, nil, err
	}
	store, err := apps.Store(ctx)
	return apps.Hosts(), store, err
}

// openFleetApps connects on first use. The session closes the result.
func (s *session) openFleetApps(ctx context.Context) (*fleetapp.Fleet, error) {
	if s.fleetURL == "" {
		return nil, errNoFleet
	}
	r, err := s.router(ctx)
	if err != nil {
		return nil, err
	}
	f := r.(*fleetRouter)
	if f.apps == nil {
		f.apps, err = fleetapp.Open(s.etcdURLs(), s.fleetTLSDir())
	}
	return f.apps, err
}
