// Package container holds a container's state and the hooks that serve its
// requests, a file for each family of them. The kernel's side of a container is
// one package down, behind the interfaces in machine.go.
//
// Deprecated: The package is exported only for package server, and other
// programs cannot build its Options. Use package client to work with
// containers, and server.Run to embed the server.
package container

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/machine"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/reserve"
	"github.com/warden/warden/proto"
)

// A Container is born by [Host.New], becomes active by a Create request and
// ends by a Destroy request.
type Container struct {
	*allocationFields
	c *instance
}

// allocationFields keeps the fields, such as ID, that a Container has always
// exported. They are set once, when the container gets its machine.
type allocationFields struct{ depot.Allocation }

// An instance is one container's state.
//
// Its locks are taken in the order expiring, ending, changing, starting, main.mu, membership.mu, and last the record's own.
type instance struct {
	host     *Host
	exported allocationFields
	// machine is set once, by Create or recovery, before other requests can come.
	machine kernelSide
	record  record
	// original is set only while a clone waits for its Clone request.
	original *instance
	// charge is what the container takes of its owner's quota. It is set like machine.
	charge     *quota.Charge
	oom        oomKills
	main       mainWatch
	membership membership

	// expiring is held while an expiry is carried out or replaced.
	expiring sync.Mutex
	// ending is held for reading while processes are being ended. Start takes it,
	// so that no earlier Stop can end what runs afterwards.
	ending sync.RWMutex
	// changing is held by a request that changes settings, so that each sees the
	// last one's result. Reading needs no lock.
	changing sync.Mutex
	// starting is held for reading from the check that the container is active
	// until the job has started. Stop and Pause take it to be sure of no more.
	starting sync.RWMutex

	// lifetime ends when the container is destroyed, and copies end with it.
	lifetime    context.Context
	endLifetime context.CancelFunc
	// finalInfo is for the replies that are still pending at Destroy.
	finalInfo atomic.Pointer[proto.InfoResponse]
}

// hooks is a container in the course of one request. Its exported methods are
// the hooks that package dispatch describes.
type hooks struct {
	c *instance
	// peer is nil for the Stop, Pause and Destroy that the server sends by itself.
	peer exchange.Peer
}

// attach gives a newborn container its machine and its first snapshot.
func (c *instance) attach(m kernelSide, s *depot.Snapshot) {
	c.machine, c.exported.Allocation = m, m.Allocation()
	c.record.open(m, s)
}

// Dispatch serves a request. Only Stop, Pause and Destroy may come without a peer.
func (c Container) Dispatch(peer exchange.Peer, req proto.Payload) (proto.Payload, error) {
	return c.c.dispatch(peer, req)
}

func (c *instance) dispatch(peer exchange.Peer, req proto.Payload) (proto.Payload, error) {
	began := time.Now()
	res, err := c.host.table.Dispatch(hooks{c, peer}, req)
	if err != nil && (c.state() == destroyed || errors.Is(err, errDestroyed) || errors.Is(err, machine.ErrDiscarded)) {
		// Whatever failed, it failed because the container went away beneath it.
		err = errDestroyed
	} else if reserve.NoSpace(err) {
		err = c.host.provider.ExplainNoSpace(err)
	}

	spec := requests.For(req)
	level := slog.LevelInfo
	if spec.Frequent {
		level = slog.LevelDebug
	}
	attrs := []slog.Attr{slog.String("handle", c.handle()), slog.Duration("took", time.Since(began))}
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	c.host.log.LogAttrs(context.Background(), level, dispatch.Name(spec.Type), attrs...)
	return res, err
}

// Handle returns the name that clients know the container by.
func (c Container) Handle() string { return c.c.handle() }

// CreatedAt returns when the container was created.
func (c Container) CreatedAt() time.Time { return c.c.snapshot().Created() }

// Destroyed reports whether a Destroy has succeeded.
func (c Container) Destroyed() bool { return c.c.state() == destroyed }

// GraceTime returns how long the container may go unreferenced, or false if for ever.
func (c Container) GraceTime() (time.Duration, bool) {
	seconds := c.c.snapshot().GraceTime
	if seconds == nil {
		return 0, false
	}
	return time.Duration(*seconds) * time.Second, true
}

// InitFeatures returns what the server and the container's init both speak. It
// is empty if they are not in touch.
func (c Container) InitFeatures() compat.Features {
	if jobs := c.c.machine.Jobs(); jobs != nil {
		return jobs.Features()
	}
	return nil
}

// snapshot returns the container's record, which the caller must not change.
func (c *instance) snapshot() *depot.Snapshot { return c.record.current.Load() }

func (c *instance) state() state   { return state(c.snapshot().State) }
func (c *instance) handle() string { return string(c.snapshot().Handle) }

func (c *instance) warn(doing string, err error) {
	if err != nil {
		c.host.log.Warn("failed to "+doing, "handle", c.handle(), "error", err)
	}
}
