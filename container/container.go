// Package container holds a container's state and the hooks that serve its
// requests, a file for each family of them.
//
// The package exists for the server. Programs that want containers use the
// client package.
package container

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/exchange"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// kernelTimeout bounds one change to the kernel. A change is never cut short
// because its client left.
const kernelTimeout = 30 * time.Second

// A Container is born by [Host.New], becomes active by a Create request and
// ends by a Destroy request.
type Container struct{ *instance }

// instance is a Container without its exported methods, which the dispatcher
// would take for hooks.
type instance struct {
	host *Host
	// shell is set once, by Create or recovery.
	*shell
	// damaged marks a recovered container whose snapshot could not be read.
	damaged bool

	// changing is held by a request that changes settings or the kernel's copy
	// of them, so that each sees the last one's result. Reading needs no lock.
	changing sync.Mutex
	// starting is held for reading from the check that the container is active
	// until the job has started. Stop and Pause take it to be sure of no more.
	starting sync.RWMutex
	// copying is held for reading by copies, which end with lifetime.
	copying  sync.RWMutex
	lifetime context.Context
	die      context.CancelFunc

	saving   sync.Mutex // guards snapshot.json, stores to current, and the two flags
	current  atomic.Pointer[depot.Snapshot]
	unsaved  bool
	disowned bool

	// final is the Info for replies that are still pending at Destroy.
	final     atomic.Pointer[proto.InfoResponse]
	destroyed atomic.Bool
}

// hooks is a container in the course of one request. Its exported methods are
// the hooks that package dispatch describes.
type hooks struct {
	*instance
	// peer is nil for the Stop and Destroy that the server sends by itself.
	peer exchange.Peer
}

// Dispatch serves a request. Only Stop and Destroy may come without a peer.
func (c Container) Dispatch(peer exchange.Peer, req proto.Payload) (proto.Payload, error) {
	return c.dispatch(peer, req)
}

func (c *instance) dispatch(peer exchange.Peer, req proto.Payload) (proto.Payload, error) {
	began := time.Now()
	res, err := c.host.table.Dispatch(hooks{c, peer}, req)
	if err != nil && (c.destroyed.Load() || errors.Is(err, errDestroyed)) {
		// Whatever failed, it failed because the container went away beneath it.
		err = errDestroyed
	}

	request, _ := proto.TypeOf(req)
	level := slog.LevelInfo
	if request == proto.Message_Input || request == proto.Message_Info {
		level = slog.LevelDebug // these come by the keystroke and by the clock
	}
	attrs := []slog.Attr{slog.String("handle", c.handle()), slog.Duration("took", time.Since(began))}
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	c.host.log.LogAttrs(context.Background(), level, dispatch.Name(request), attrs...)
	return res, err
}

// Handle returns the name that clients know the container by.
func (c Container) Handle() string { return c.handle() }

func (c *instance) handle() string { return string(c.snapshot().Handle) }

// GraceTime returns how long the container may go unreferenced, or false if for ever.
func (c Container) GraceTime() (time.Duration, bool) {
	seconds := c.snapshot().GraceTime
	if seconds == nil {
		return 0, false
	}
	return time.Duration(*seconds) * time.Second, true
}

// InitFeatures returns what the server and the container's init both speak. It
// is empty if they are not in touch.
func (c Container) InitFeatures() compat.Features {
	if c.jobs == nil {
		return nil
	}
	return c.jobs.Features()
}

func (c *instance) warn(doing string, err error) {
	if err != nil {
		c.host.log.Warn(fmt.Sprintf("failed to %s", doing), "handle", c.handle(), "error", err)
	}
}

func kernelContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), kernelTimeout)
}

// Destroyed reports whether a Destroy has succeeded.
func (c Container) Destroyed() bool { return c.destroyed.Load() }
