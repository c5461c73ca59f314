package container

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/sandbox"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
)

// Recover takes up the containers in the depot, brings the kernel in line with
// their records, and clears away the dead. A read-only host only reads them.
func (h *Host) Recover(ctx context.Context) ([]Container, error) {
	entries, err := h.depot.Scan()
	if err != nil {
		return nil, err
	}
	living, dead := h.triage(entries)
	if h.readOnly != nil {
		return living, nil
	}
	if err := h.initFeatures(entries); err != nil {
		return nil, err
	}
	if err := h.prepare(); err != nil {
		return nil, err
	}
	if err := h.restoreFirewall(ctx, living); err != nil {
		return nil, err
	}

	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	for _, c := range living {
		group.Go(func() error { c.resume(ctx); return nil })
	}
	_ = group.Wait() // one container's trouble is logged and stops no other
	for _, s := range dead {
		h.pools.restore(s.Subnet, s.IDs)
		h.discard(s)
	}
	// Clients are better served late by a moment than by a half-cleared host.
	moment, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	h.janitor.wait(moment)

	go h.warmUp()
	return living, nil
}

// triage sorts the depot's directories. It changes nothing.
func (h *Host) triage(entries []depot.Entry) (living []Container, dead []*shell) {
	ids, handles := map[string]string{}, map[depot.Text]bool{}
	for _, entry := range entries {
		if entry.Allocation == nil {
			h.log.Warn("leaving alone a directory in the depot that has no record this server can read", "path", entry.Dir, "error", entry.Damage)
			continue
		}
		if first, seen := ids[entry.Allocation.ID]; seen {
			h.log.Warn("leaving alone a copy of a container's directory", "path", entry.Dir, "original", first)
			continue
		}
		ids[entry.Allocation.ID] = entry.Dir
		s := h.newShell(*entry.Allocation)
		h.place(s, entry.Dir)

		snapshot := entry.Snapshot
		switch present := s.Boot == h.boot && s.Cgroup.Exists(); {
		case !present || snapshot == nil && (entry.Damage == nil || !s.mayRun()):
			h.log.Info("found the remains of a container", "id", s.ID, "path", s.dir)
			dead = append(dead, s)
			continue
		case snapshot == nil:
			snapshot = h.standIn(s, entry.Damage)
		case handles[snapshot.Handle]:
			h.log.Error("two containers have one handle; the second goes by its id", "handle", snapshot.Handle, "id", s.ID)
			snapshot.Handle = depot.Text(s.ID)
		}
		handles[snapshot.Handle] = true
		c := h.New()
		c.shell, c.damaged = s, entry.Snapshot == nil
		c.current.Store(snapshot)
		h.pools.restore(s.Subnet, s.IDs)
		living = append(living, c)
	}
	slices.SortStableFunc(living, func(a, b Container) int { return cmp.Compare(a.snapshot().CreatedAt, b.snapshot().CreatedAt) })
	return living, dead
}

// mayRun errs on the side of keeping a container.
func (s *shell) mayRun() bool {
	procs, err := s.Cgroup.Procs()
	return err != nil || len(procs) > 0
}

// standIn returns a snapshot for a running container whose own is damaged.
func (h *Host) standIn(s *shell, damage error) *depot.Snapshot {
	h.log.Error("a running container's snapshot is damaged; it is kept, listed under its id and never reaped",
		"id", s.ID, "error", fault.Line(fault.Advise(damage, "repair the file and restart the server, or destroy the container")))
	state := depot.Active
	if frozen, _ := s.Cgroup.Frozen(); frozen {
		state = depot.Paused
	}
	return &depot.Snapshot{Allocation: s.Allocation, Handle: depot.Text(s.ID), State: state, Events: []string{eventDamaged}}
}

func (h *Host) restoreFirewall(ctx context.Context, living []Container) error {
	var policies []firewall.Policy
	for _, c := range living {
		if c.damaged {
			held, err := h.firewall.Adopt(ctx, c.ID, c.link.ContainerIP())
			if err != nil {
				return err
			}
			adopted := *c.snapshot()
			adopted.Mappings, adopted.Egress = held.Mappings, held.Egress
			c.current.Store(&adopted)
		}
		for _, m := range c.snapshot().Mappings {
			h.ports.Restore(string(m.Protocol), m.Host)
		}
		policies = append(policies, c.policy())
	}
	if err := h.firewall.Start(ctx, policies); err != nil {
		return h.restoreFirewallCautiously(ctx, living, policies)
	}
	return nil
}

// restoreFirewallCautiously undoes a NetOut that was recorded just before a
// crash and that iptables refuses. It can only be its container's latest.
func (h *Host) restoreFirewallCautiously(ctx context.Context, living []Container, policies []firewall.Policy) error {
	for i, p := range policies {
		policies[i].Egress = p.Egress[:max(0, len(p.Egress)-1)]
	}
	if err := h.firewall.Start(ctx, policies); err != nil {
		return err
	}
	for i, c := range living {
		if len(c.snapshot().Egress) == 0 {
			continue
		}
		if err := h.firewall.Set(ctx, c.policy()); err != nil {
			c.warn("restore the latest NetOut rule, which is dropped", err)
			c.note(func(s *depot.Snapshot) bool { s.Egress = policies[i].Egress; return true })
		}
	}
	return nil
}

// resume takes up one container where the last server left it.
func (c *instance) resume(ctx context.Context) {
	c.warn("find the container's image", c.host.retainImage(c.shell))
	c.warn("mount the container's disk", c.volume.Recover())
	procs, err := c.Cgroup.Procs()
	if err == nil {
		c.sandbox, err = sandbox.Find(procs, c.Cgroup.Holds)
	}
	if !errors.Is(err, sandbox.ErrGone) {
		c.warn("find the container's init", err)
	}

	state := c.snapshot().State
	if c.damaged {
		c.warn("keep the damaged snapshot", depot.KeepDamaged(c.dir))
	} else {
		c.warn("restore the container's limits", c.restoreLimits())
	}
	if state == depot.Paused {
		c.warn("pause the container", c.Cgroup.Freeze(ctx))
	} else {
		c.warn("resume the container", c.Cgroup.Thaw())
	}

	// A Stop that the supervisor's first reports set off waits until it is in place.
	c.starting.Lock()
	defer c.starting.Unlock()
	c.tenant.Store(c)
	c.warn("watch the container's memory", c.host.supervise(c.shell))
	c.checkMemory()
	if state == depot.Stopped && len(procs) > 1 {
		go c.finishStop()
	}
}

func (h *Host) warmUp() {
	if h.config.Server.WarmContainers == 0 {
		return
	}
	b, release, err := h.plan(h.janitor.ctx, h.config.Server.Rootfs)
	if err != nil {
		h.log.Warn("the configured rootfs cannot be used", "error", fault.Line(err))
		return
	}
	defer release()
	h.warm.stock(b)
}
