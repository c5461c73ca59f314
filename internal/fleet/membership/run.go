package membership

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
)

const (
	retryInterval = time.Second
	warnInterval  = 30 * time.Second
	leaveTimeout  = time.Second
)

// Run keeps the server in the fleet, through any outage, until ctx ends. It
// returns an error only if the fleet refuses the server. The server must hold
// the depot by now.
func (m *Member) Run(ctx context.Context, server Server) error {
	tried := sync.OnceFunc(func() { close(m.tried) })
	defer tried()
	return m.persist(ctx, "not in touch with the fleet", func() error {
		defer tried()
		return m.runSession(ctx, server, tried)
	})
}

// persist repeats a task until it succeeds, ctx ends or the fleet refuses the
// server. It logs a task that keeps failing once in a while.
func (m *Member) persist(ctx context.Context, warning string, task func() error) error {
	for warned := (time.Time{}); ; {
		err := task()
		switch {
		case err == nil, ctx.Err() != nil:
			return nil
		case errors.Is(err, records.ErrRefused):
			return err
		case time.Since(warned) > warnInterval:
			warned = time.Now()
			m.Log.Warn(warning, "error", fault.Line(err))
		}
		// The jitter keeps a fleet from returning to a restarted etcd in step.
		if !sleep(ctx, retryInterval/2+rand.N(retryInterval)) {
			return nil
		}
	}
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// runSession joins and runs a member's tasks for as long as one lease lasts.
func (m *Member) runSession(ctx context.Context, server Server, joined func()) error {
	// The id must be on disk before the fleet ties our name to it.
	if err := m.adopt(nil); err != nil {
		return err
	}
	store, err := m.openStore()
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer store.Close() // ends an election that is stuck resigning
	session, err := store.Join(ctx, m.joinRequest(), m.load(server))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer func() {
		stop(nil)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		session.Leave(ctx)
	}()
	if err := m.adopt(session.Finalized); err != nil {
		return err
	}
	m.Log.Info("joined the fleet", "name", m.Fleet.Name, "address", m.Fleet.Listen)
	joined()

	outdated := make(chan struct{}, 1)
	for warning, task := range map[string]func() error{
		"cannot report to the fleet":        func() error { return m.keepReporting(ctx, session, server, outdated) },
		"cannot follow placements":          func() error { return session.FollowReservations(ctx, outdated) },
		"cannot follow the fleet's members": func() error { return session.FollowMembership(ctx, m.remember) },
		"cannot follow the fleet's features": func() error {
			return store.FollowFinalized(ctx, func(finalized compat.Features) error {
				defer records.Signal(outdated)
				return m.adopt(finalized)
			})
		},
		"cannot stand for election": func() error { return m.standForElection(ctx, session) },
	} {
		tasks.Go(func() { stop(m.persist(ctx, warning, task)) })
	}
	select {
	case <-session.Done():
		return records.ErrLeaseLost
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// standForElection does the leader's duties from when this member wins until ctx
// ends or etcd fails.
func (m *Member) standForElection(ctx context.Context, session *records.Session) error {
	ctx, stop := context.WithCancel(ctx)
	var duties sync.WaitGroup
	defer duties.Wait()
	defer stop()
	return session.Lead(ctx, func() {
		m.Log.Info("leading the fleet")
		if m.Lead != nil {
			duties.Go(func() { _ = m.persist(ctx, "cannot look after the fleet's apps", func() error { return m.Lead(ctx) }) })
		}
	})
}
