package firewall

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/network"
)

const (
	// checkInterval bounds how long a flush goes unnoticed.
	checkInterval = time.Second
	// removalInterval spaces batches of removals. Each scans the kernel's table
	// of connections and keeps nf_tables locked for an RCU grace period, however
	// many containers it is for.
	removalInterval = 100 * time.Millisecond
)

// change is a request to the writer: a new policy, the removal of one, or a member.
type change struct {
	policy Policy
	member Member
	remove bool
	revoke bool // also remove the rules that name the container

	// Set before done is closed.
	previous Policy
	outdated flowFilter // nil if an update leaves every flow right
	err      error
	done     chan struct{}
}

// write is the only goroutine that changes rules. Changes that arrive while a
// command runs share the next one, so none waits for more than that.
func (f *Firewall) write(ctx context.Context) {
	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	removals, pause := f.removals, (<-chan time.Time)(nil)
	for {
		select {
		case c := <-f.updates:
			f.update(ctx, gather(c, f.updates))
		case c := <-f.memberships:
			f.updateMembers(ctx, gather(c, f.memberships))
		case c := <-removals:
			f.remove(ctx, gather(c, f.removals))
			removals, pause = nil, time.After(removalInterval)
		case <-pause:
			removals = f.removals
		case <-checks.C:
			f.check(ctx)
			checks.Reset(checkInterval) // a check that hung leaves requests their turn
		case <-ctx.Done():
			return
		}
	}
}

// gather returns first and all that are waiting behind it.
func gather(first *change, queue <-chan *change) []*change {
	changes := []*change{first}
	for {
		select {
		case c := <-queue:
			changes = append(changes, c)
		default:
			return changes
		}
	}
}

func (f *Firewall) update(ctx context.Context, changes []*change) {
	if prepared := f.kernel.prepareSets(changes); len(prepared) > 0 {
		f.commit(ctx, prepared)
	}
	for _, c := range changes {
		if c.err == nil {
			c.outdated = f.kernel.outdated(c.previous, c.policy)
		} else {
			f.kernel.settleSets(c)
		}
	}
	finish(changes)
}

func (f *Firewall) remove(ctx context.Context, changes []*change) {
	// A container that never had a policy needs no iptables, working or not.
	var ruled []*change
	addresses := map[netip.Addr]bool{}
	for _, c := range changes {
		addresses[c.policy.Address] = true
		if _, known := f.kernel.plan.policies[c.policy.ID]; known || c.revoke && len(f.kernel.plan.revoked(c.policy.Address)) > 0 {
			ruled = append(ruled, c)
		}
	}
	if len(ruled) > 0 {
		f.commit(ctx, ruled)
	}
	for _, c := range changes {
		f.kernel.settleSets(c)
	}
	// On a busy host the scan is long, and other changes need not wait for it.
	f.running.Go(func() {
		err := f.kernel.flows.delete(involving(addresses))
		for _, c := range changes {
			c.err = errors.Join(c.err, err)
		}
		finish(changes)
	})
}

// commit applies updates, or removals, with one command and records the outcome.
func (f *Firewall) commit(ctx context.Context, changes []*change) {
	err := f.kernel.apply(ctx, func(next plan) {
		for _, c := range changes {
			c.previous = next.policies[c.policy.ID]
			if c.remove {
				next.forget(c.policy.ID)
			} else {
				next.set(c.policy)
			}
			if c.revoke {
				for _, other := range next.revoked(c.policy.Address) {
					next.set(other)
				}
			}
		}
	})
	if err != nil && len(changes) > 1 && !changes[0].remove && !errors.Is(err, errHung) {
		// A rule that this kernel cannot load must fail only its own request.
		half := len(changes) / 2
		f.commit(ctx, changes[:half])
		f.commit(ctx, changes[half:])
		return
	}
	for _, c := range changes {
		c.err = err
		if _, known := f.kernel.plan.policies[c.policy.ID]; err != nil && !known {
			// Its rules may be in the kernel all the same, so its removal must look.
			f.kernel.plan.set(Policy{ID: c.policy.ID, Address: c.policy.Address})
		}
	}
}

func finish(changes []*change) {
	for _, c := range changes {
		close(c.done)
	}
}

func (f *Firewall) check(ctx context.Context) {
	err := f.kernel.check(ctx)
	if err == nil && f.kernel.unaudited {
		if err = f.kernel.audit(); err == nil {
			f.log.Warn("firewall rules had changed and are restored")
		}
	}
	if err != nil && !f.failing && ctx.Err() == nil {
		f.log.Error("cannot check or restore the firewall rules; trying again every second", "error", fault.Line(err))
	}
	f.failing = err != nil
	_ = f.kernel.sets.sweep() // A set that is still busy goes at a later check.
}

// watchForwarding runs apart from the writer, which may be waiting for iptables.
func (f *Firewall) watchForwarding(ctx context.Context) {
	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for failing := false; ; {
		select {
		case <-checks.C:
		case <-ctx.Done():
			return
		}
		restored, err := network.BlockMarked(f.blocked)
		if restored && err == nil {
			f.log.Warn("XFRM policies had been deleted and are restored")
		}
		if err = errors.Join(err, f.forwarding.Ensure()); err != nil && !failing {
			f.log.Error("cannot check or restore forwarding; trying again every second", "error", err)
		}
		failing = err != nil
	}
}
