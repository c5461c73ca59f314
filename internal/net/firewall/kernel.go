package firewall

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// kernel keeps the kernel's rules in step with a plan. Only one goroutine uses
// it at a time.
type kernel struct {
	options   Options
	tools     *tools
	revisions revisions
	flows     *conntrack
	sets      *sets

	plan plan // what the kernel is meant to hold
	// doubtful is set when a command failed and may have done part of its work.
	// Until the next repair, no change can be made as a mere difference.
	doubtful bool
	// unaudited is set from a repair until the flows it affects are deleted.
	unaudited bool
	// When verified is set, the kernel held the plan at revision.
	verified bool
	revision uint32
}

// apply makes a change to the plan and the kernel. After an error the earlier plan stands, and the
// next check restores it.
func (k *kernel) apply(ctx context.Context, change func(plan)) error {
	changes, undo := k.plan.edit(change)
	err := k.follow(ctx, changes)
	if err != nil {
		undo()
	}
	return err
}

// follow brings the kernel up to the plan, which has just had these changes.
func (k *kernel) follow(ctx context.Context, changes batch) error {
	if k.doubtful {
		return k.repair(ctx, k.plan)
	}
	err := k.tools.restore(ctx, changes)
	if err == nil {
		if k.verified && len(changes) > 0 {
			// If anyone else has committed too, the next check finds another number.
			k.revision, k.verified = k.revisions.after(k.revision, len(changes))
		}
		return nil
	}
	k.doubtful, k.verified = true, false
	if errors.Is(err, errHung) {
		return err
	}
	return k.repair(ctx, k.plan) // someone may have deleted our chains
}

// check repairs the rules if they may have changed without us.
func (k *kernel) check(ctx context.Context) error {
	if revision, err := k.revisions.current(); err == nil && k.verified && revision == k.revision {
		return nil
	}
	return k.repair(ctx, k.plan)
}

// repair makes want the plan, whatever the kernel holds. It touches only the
// chains that differ.
func (k *kernel) repair(ctx context.Context, want plan) error {
	k.verified = false
	revision, revisionErr := k.revisions.current()
	have, err := k.tools.read(ctx)
	if err != nil {
		return err
	}
	changes, err := k.changesToward(want, &have)
	if err != nil {
		return err
	}
	missing := changes.rehook(have.chains, have.hooks)
	displaced := slices.DeleteFunc(have.native, nativeHook.intact)
	if len(changes)+len(missing)+len(displaced) == 0 {
		if err := k.explain(nil); err != nil {
			return err
		}
		k.plan, k.doubtful = want, false
		k.revision, k.verified = revision, revisionErr == nil
		return nil
	}

	k.doubtful, k.unaudited = true, true
	if err := k.sets.restore(); err != nil {
		return err
	}
	if err := k.tools.restore(ctx, changes); err != nil {
		return k.explain(err)
	}
	// One chain that cannot be hooked must not leave the others open.
	for _, h := range displaced {
		err = errors.Join(err, h.replace(true))
	}
	for _, h := range missing {
		if !errors.Is(err, errHung) {
			err = errors.Join(err, k.tools.hook(ctx, h))
		}
	}
	if err = k.explain(err); err == nil {
		k.plan, k.doubtful = want, false
	}
	return err
}

// explain returns the reason why the tables cannot be used, if there is one, and
// otherwise err. Rules in a dormant table load without error and do nothing.
func (k *kernel) explain(err error) error {
	if k.tools.legacy {
		return err
	}
	return cmp.Or(CheckNFTables(), err)
}

// audit deletes the flows that began under rules that have since been repaired.
func (k *kernel) audit() error {
	err := k.flows.delete(k.newAudit(hostAddresses{}).wrong)
	k.unaudited = err != nil
	return err
}

func (k *kernel) newAudit(host hostAddresses) audit {
	a := newAudit(k.plan, k.options, host.has)
	a.hostsOf = k.sets.hostsOf
	return a
}

// clear removes all of our chains, the jumps to them and the sets that they used.
func (k *kernel) clear(ctx context.Context) error {
	have, err := k.tools.read(ctx)
	if err != nil {
		return err
	}
	for _, h := range have.native {
		if err := h.replace(false); err != nil {
			return err
		}
	}
	changes := difference(have.chains, nil)
	for _, h := range have.hooks {
		changes.unhook(have.chains, h)
	}
	if err := k.tools.restore(ctx, changes); err != nil {
		return err
	}
	return k.sets.clear()
}
