// Package firewall keeps the iptables rules that map ports to containers and
// confine what they send, and restores them when something else changes them.
package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/net/network"
)

const defaultTimeout = 8 * time.Second

var (
	errClosed     = fault.Unavailable.Errorf("the firewall is closed")
	errNotStarted = fault.Unavailable.Errorf("the firewall is not started")
)

// Options are the settings that hold for all containers.
type Options struct {
	PoolStart       netip.Addr
	PoolSize        uint32 // in /30s
	Allow           []netip.Prefix
	AllowHostAccess bool
	FailClosed      bool          // drop the marked packets that pass no rule of ours
	Timeout         time.Duration // for one iptables command; 0 means 8 s
	Log             *slog.Logger
}

// Firewall owns the chains named warden-* in its network namespace. Once it is
// started it is safe for concurrent use, but calls for one container must not
// overlap.
type Firewall struct {
	log  *slog.Logger
	pool iprange.Range
	lock int // the socket whose name claims the namespace

	updates, removals chan *change
	memberships       chan *change
	started           atomic.Bool
	life              context.Context // ends at Close
	end               context.CancelCauseFunc
	running           sync.WaitGroup

	// These belong to the writer while it runs.
	kernel  kernel
	failing bool // the last check failed

	// These are set by Start.
	forwarding *network.Forwarding
	blocked    []netip.Prefix // whose marked packets are dropped
}

// New finds iptables and claims the network namespace. It changes no rule.
func New(o Options) (*Firewall, error) {
	if !o.PoolStart.Is4() || o.PoolSize == 0 || uint64(iprange.Number(o.PoolStart))+4*uint64(o.PoolSize) > math.MaxUint32+1 {
		return nil, fmt.Errorf("%d /30s from %s are not a pool of IPv4 addresses", o.PoolSize, o.PoolStart)
	}
	tools, err := findTools(context.Background(), cmp.Or(o.Timeout, defaultTimeout))
	if err != nil {
		return nil, err
	}
	if !tools.legacy {
		if err := CheckNFTables(); err != nil {
			return nil, err
		}
	}
	revisions, err := openRevisions(tools.legacy)
	if err != nil {
		return nil, fmt.Errorf("open a socket to watch the firewall: %w", err)
	}
	flows, err := openConntrack()
	if err != nil {
		revisions.close()
		return nil, fmt.Errorf("open a socket to conntrack: %w", err)
	}
	sets, err := openSets()
	if err != nil {
		revisions.close()
		flows.close()
		return nil, fmt.Errorf("open a socket to the IP sets: %w", err)
	}
	f := &Firewall{
		log:         cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		updates:     make(chan *change),
		removals:    make(chan *change),
		memberships: make(chan *change),
		kernel:      kernel{options: o, tools: tools, revisions: revisions, flows: flows, sets: sets, plan: newPlan(o)},
	}
	f.pool = f.kernel.plan.pool
	f.life, f.end = context.WithCancelCause(context.Background())
	if f.lock, err = claimNamespace(); err != nil {
		return nil, errors.Join(err, f.Close(true))
	}
	return f, nil
}

// claimNamespace binds an abstract socket. Such a name belongs to the network
// namespace, as the rules do, and is freed however its holder ends.
func claimNamespace() (fd int, err error) {
	fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: "@warden-firewall"})
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return fd, fault.New("another server manages the firewall of this network namespace",
			"stop it, or give each server a network namespace of its own")
	}
	if err != nil {
		return fd, fmt.Errorf("claim the firewall: %w", err)
	}
	return fd, nil
}

// Adopt returns the policy that the kernel holds for a container whose own
// record is lost. Call it before Start.
func (f *Firewall) Adopt(ctx context.Context, id string, address netip.Addr) (Policy, error) {
	have, err := f.kernel.tools.read(ctx)
	if err != nil {
		return Policy{}, fmt.Errorf("read the firewall rules of container %s: %w", id, err)
	}
	return readPolicy(have.chains, id, address), nil
}

// Start makes the rules those of the known containers and no others, turns
// forwarding on, and keeps both so until Close. Connections that those rules
// allow are not disturbed.
func (f *Firewall) Start(ctx context.Context, known []Policy) error {
	want := f.kernel.plan.clone()
	for _, p := range known {
		if err := p.validate(); err != nil {
			f.log.Error("container is left without firewall rules", "id", p.ID, "error", err)
			continue
		}
		want.set(p.clone())
	}
	if f.kernel.options.FailClosed {
		f.blocked = want.addresses()
	}
	want.chains[unfilteredChain] = unfilteredLines(f.blocked)
	if err := f.kernel.sets.start(want.policies); err != nil {
		return fmt.Errorf("set up the firewall: %w", err)
	}
	if err := f.kernel.repair(ctx, want); err != nil {
		return fmt.Errorf("set up the firewall: %w", err)
	}
	if _, err := network.BlockMarked(f.blocked); err != nil {
		return err
	}
	f.kernel.unaudited = true // the last server may have died between a rule and its flows
	if err := f.kernel.audit(); err != nil {
		return fmt.Errorf("set up the firewall: %w", err)
	}
	// Nothing is forwarded until the rules that confine containers are in place.
	f.forwarding = network.NewForwarding(want.addresses(), f.log)
	if err := f.forwarding.Ensure(); err != nil {
		return err
	}
	f.running.Go(func() { f.write(f.life) })
	f.running.Go(func() { f.watchForwarding(f.life) })
	f.started.Store(true)
	return nil
}

// Set replaces a container's policy, which keeps its address. Connections
// that it no longer allows or maps are cut, and UDP flows to a port that is newly
// mapped reach the container. After an error the earlier policy stands. The
// policy's slices are kept, and must not be written to afterwards.
func (f *Firewall) Set(ctx context.Context, p Policy) error {
	if err := p.validate(); err != nil {
		return err
	}
	c := &change{policy: p}
	if err := f.submit(ctx, f.updates, c); err != nil {
		return err
	}
	if c.outdated == nil {
		return nil
	}
	err := f.kernel.flows.delete(c.outdated)
	if err != nil {
		c.previous.ID, c.previous.Address = p.ID, p.Address
		err = errors.Join(err, f.submit(context.WithoutCancel(ctx), f.updates, &change{policy: c.previous}))
	}
	return err
}

// Remove deletes a container's rules and tracked connections, after which its
// address and ports may be reused. Its link must be down. Remove can be
// repeated, and concurrent calls share their work.
func (f *Firewall) Remove(ctx context.Context, id string, address netip.Addr) error {
	return f.submitRemoval(ctx, &change{policy: Policy{ID: id, Address: address}, remove: true})
}

// Revoke is Remove that also deletes the rules of other containers that
// [WithoutContainer] leaves out.
func (f *Firewall) Revoke(ctx context.Context, id string, address netip.Addr) error {
	return f.submitRemoval(ctx, &change{policy: Policy{ID: id, Address: address}, remove: true, revoke: true})
}

func (f *Firewall) submitRemoval(ctx context.Context, c *change) error {
	if !f.started.Load() {
		return nil // Start drops whatever no known container accounts for
	}
	return f.submit(ctx, f.removals, c)
}

// submit has the writer make a change. Once the writer has taken it, ctx no
// longer counts: the outcome must be known, and every command has a deadline.
func (f *Firewall) submit(ctx context.Context, queue chan<- *change, c *change) error {
	if !f.started.Load() {
		return errNotStarted
	}
	c.done = make(chan struct{})
	select {
	case queue <- c:
		<-c.done
		return c.err
	case <-ctx.Done():
		return fmt.Errorf("wait for iptables: %w", context.Cause(ctx))
	case <-f.life.Done():
		return errClosed
	}
}

// Close ends the watch and gives up the namespace. Unless keep is set, as it
// must be while any container is left, it undoes what Start did.
func (f *Firewall) Close(keep bool) (err error) {
	if f.life.Err() != nil {
		return nil
	}
	f.end(errClosed)
	f.running.Wait()
	if !keep && f.started.Load() {
		_, err = network.BlockMarked(nil)
		if err = errors.Join(err, f.forwarding.Disable(), f.kernel.clear(context.Background())); err != nil {
			err = fmt.Errorf("remove the firewall rules: %w", err)
		}
	}
	f.kernel.tools.restorers.close()
	f.kernel.revisions.close()
	f.kernel.flows.close()
	f.kernel.sets.close()
	_ = unix.Close(f.lock)
	return err
}
