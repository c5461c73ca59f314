// Package membership keeps a server in its fleet. Nothing that the server
// does for its own clients waits for etcd.
package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/fleet/mtls"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/internal/version"
	"github.com/warden/warden/proto"
)

// How long a start waits for an etcd that neither answers nor refuses. A host
// that has been a member has its record to go by, and containers to get back to.
const (
	firstCheckTimeout = 3 * time.Second
	checkTimeout      = 500 * time.Millisecond
)

// A Server is the part of the server that a member reports on.
type Server interface {
	Capacity() *proto.CapacityResponse
	Handles() []string
	Groups() []string
	// Changed signals after any of them has changed.
	Changed() <-chan struct{}
}

// Options describe the server that wants to be a member.
type Options struct {
	Fleet    config.Fleet
	Depot    string
	Features compat.Features
	Log      *slog.Logger
	// Lead, if set, runs for as long as this member is the leader. ctx then ends.
	Lead func(ctx context.Context) error
}

// A Member is a server's standing in its fleet.
type Member struct {
	Options
	identity *mtls.Identity
	// record is replaced only once its successor is on disk.
	record atomic.Pointer[record]
	saving sync.Mutex // guards stored and the replacing of record
	stored bool
	// joinImminent says that etcd answered and the address was up at start.
	joinImminent bool
	// tried is closed when the first attempt to join is over.
	tried chan struct{}
}

// New checks that the fleet would have this server, by the depot's record and,
// if it answers, by etcd. It changes nothing in either.
func New(ctx context.Context, o Options) (*Member, error) {
	if err := records.CheckName(o.Fleet.Name); err != nil {
		return nil, fmt.Errorf("fleet.name: %w", err)
	}
	r, stored, err := loadRecord(recordPath(o.Depot))
	if err != nil {
		return nil, err
	}
	if err := records.RequireFeatures(o.Features, r.Finalized); err != nil {
		return nil, err
	}
	m := &Member{Options: o, stored: stored, tried: make(chan struct{})}
	m.record.Store(&r)
	if m.identity, err = mtls.Load(o.Fleet.TLSDir); err != nil {
		return nil, fmt.Errorf("fleet.tls_dir: %w", err)
	}
	if err := m.identity.Verify(); err != nil {
		o.Log.Warn("fleet clients will refuse this host's certificate", "error", fault.Line(err))
	}
	if err := m.check(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Member) check(ctx context.Context) error {
	store, err := m.openStore()
	if err != nil {
		return fmt.Errorf("fleet.etcd: %w", err)
	}
	defer store.Close()
	timeout := firstCheckTimeout
	if m.stored {
		timeout = checkTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = store.Check(ctx, m.joinRequest())
	if m.joinImminent = err == nil; errors.Is(err, records.ErrRefused) {
		return err
	}
	return nil // Run meets the same trouble, and logs it
}

func (m *Member) openStore() (*records.Store, error) {
	return records.Open(m.Fleet.Etcd, m.identity.Client())
}

func (m *Member) joinRequest() records.JoinRequest {
	r := m.record.Load()
	return records.JoinRequest{
		Name:       m.Fleet.Name,
		Member:     records.Member{ID: r.ID, Address: m.Fleet.Listen, Software: version.String(), Features: m.Features},
		Remembered: r.Finalized,
		Membership: r.Membership,
	}
}

// AwaitJoin waits for the outcome of Run's first attempt to join, unless etcd
// was away at start or goes away now.
func (m *Member) AwaitJoin() {
	if m.joinImminent {
		select {
		case <-m.tried:
		case <-time.After(firstCheckTimeout):
		}
	}
}

// Gate refuses features that the fleet has not finalized, so that no depot
// comes to hold what a rolled-back server could not read.
func (m *Member) Gate(needs compat.Features) error {
	missing := func() compat.Features { return needs.Minus(feature.Legacy()).Minus(m.record.Load().Finalized) }
	if len(missing()) == 0 {
		return nil
	}
	m.AwaitJoin()
	switch missing := missing(); {
	case len(missing) == 0:
		return nil
	case len(m.record.Load().Finalized) == 0:
		return fault.Advise(feature.Unsupported(missing, "this server has yet to join its fleet and learn what is finalized"),
			"bring etcd and the address in fleet.listen up; the server joins by itself")
	default:
		return fault.Advise(feature.Unsupported(missing, "the fleet has not finalized it"),
			"once every host has it, run: wardenctl fleet finalize")
	}
}

// adopt records finalized features, and only then lets requests use them.
func (m *Member) adopt(finalized compat.Features) error {
	if err := records.RequireFeatures(m.Features, finalized); err != nil {
		return err
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	old := m.record.Load()
	added := finalized.Minus(old.Finalized)
	if m.stored && len(added) == 0 {
		return nil
	}
	next := record{ID: old.ID, Finalized: old.Finalized.Union(finalized), Membership: old.Membership}
	if err := next.save(recordPath(m.Depot)); err != nil {
		return err
	}
	m.record.Store(&next)
	m.stored = true
	if len(added) > 0 {
		m.Log.Info("recorded finalized features", "features", added.String())
	}
	return nil
}

// remember records who is in the fleet.
func (m *Member) remember(membership records.Membership) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	next := *m.record.Load()
	if next.FleetID == membership.FleetID && slices.Equal(next.Members, membership.Members) {
		return nil
	}
	next.Membership = membership
	if err := next.save(recordPath(m.Depot)); err != nil {
		return err
	}
	m.record.Store(&next)
	return nil
}
