// Package fleetapp runs apps in a fleet. It keeps their definitions in etcd,
// replaces the instances of lost hosts, and drains hosts.
//
// All of it is a client of the hosts, also the part that runs in the leader.
package fleetapp

import (
	"context"

	"github.com/warden/warden/fleet"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
)

// A Fleet is a connection to etcd and the hosts. It is safe for concurrent use.
type Fleet struct {
	client   *fleet.Client
	records  *records.Store
	identity *mtls.Identity
}

// Open takes the arguments of [fleet.New].
func Open(etcd []string, tlsDir string) (*Fleet, error) {
	identity, err := mtls.Load(tlsDir)
	if err != nil {
		return nil, err
	}
	store, err := records.Open(etcd, identity.Client())
	if err != nil {
		return nil, err
	}
	client, err := fleet.New(etcd, tlsDir)
	if err != nil {
		store.Close()
		return nil, err
	}
	return &Fleet{client, store, identity}, nil
}

// Close closes all connections.
func (f *Fleet) Close() error {
	f.records.Close()
	return f.client.Close()
}

// Hosts returns where the instances of one command go.
func (f *Fleet) Hosts() app.Hosts { return &hosts{Fleet: f} }

// Store returns nil until the fleet has finalized the keeping of definitions.
func (f *Fleet) Store(ctx context.Context) (app.Store, error) {
	finalized, err := f.records.Finalized(ctx)
	if err != nil || !finalized.Has(feature.FleetApps) {
		return nil, err
	}
	return f.newStore(records.Insists), nil
}

// hostsOf returns the host of each of an app's instances, by handle.
func (f *Fleet) hostsOf(ctx context.Context, name string) (map[string]string, error) {
	placed, err := f.records.HostsByPrefix(ctx, name+"-")
	for handle := range placed {
		if of, _, ok := app.ParseHandle(handle); !ok || of != name {
			delete(placed, handle)
		}
	}
	return placed, err
}
