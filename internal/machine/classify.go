package machine

import (
	"cmp"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
)

const eventDamaged = "snapshot damaged"

// A presence says how much of a machine the kernel still has.
type presence int

const (
	// absent means that the machine's cgroup is gone, as it is after a reboot.
	absent presence = iota
	// empty means that the cgroup is there and has no process.
	empty
	running
	frozen
)

// presence errs on the side of keeping a container.
func (m *Machine) presence() presence {
	group := m.cgroup()
	if m.allocation.Boot != m.host.boot || !group.Exists() {
		return absent
	}
	if procs, err := group.Procs(); err == nil && len(procs) == 0 {
		return empty
	}
	if is, _ := group.Frozen(); is {
		return frozen
	}
	return running
}

// isRemains reports whether a directory holds no container that can go on.
func isRemains(entry depot.Entry, found presence, boot string) bool {
	switch {
	case entry.Snapshot == nil && entry.Damage == nil:
		return true // It was being created or destroyed.
	case entry.Allocation.Keep:
		return false
	case entry.Snapshot == nil:
		return found == absent || found == empty
	}
	// A Start that was cut short may have left no cgroup.
	return found == absent && (!entry.Snapshot.NeedsBoot || entry.Allocation.Boot != boot)
}

// classify sorts the depot's directories into containers, oldest first, and
// remains to be torn down. It changes nothing outside this process.
func (r *resources) classify(entries []depot.Entry, presenceOf func(*Machine) presence) (living []*Recovered, dead []*Machine) {
	dirs, handles := map[string]string{}, map[depot.Text]bool{}
	for _, entry := range entries {
		if entry.Allocation == nil {
			r.log.Warn("leaving alone a directory in the depot that has no record this server can read", "path", entry.Dir, "error", entry.Damage)
			continue
		}
		id := entry.Allocation.ID
		if first, seen := dirs[id]; seen {
			r.log.Warn("leaving alone a copy of a container's directory", "path", entry.Dir, "original", first)
			continue
		}
		dirs[id] = entry.Dir
		m := r.newMachine(*entry.Allocation)
		m.setDir(entry.Dir)

		c := &Recovered{Machine: m, Snapshot: entry.Snapshot, damaged: entry.Snapshot == nil}
		found := presenceOf(m)
		switch {
		case isRemains(entry, found, r.boot):
			if entry.Snapshot != nil {
				r.log.Warn("a container is gone, because the host has restarted or its cgroup was removed",
					"handle", entry.Snapshot.Handle, "id", id, "advice", "create with --keep what must outlast a reboot")
			}
			r.log.Info("found the remains of a container", "id", id, "path", m.dir)
			dead = append(dead, m)
			continue
		case entry.Snapshot == nil:
			r.log.Error("a container's snapshot is damaged; it is kept, listed under its id and never reaped",
				"id", id, "error", fault.Line(fault.Advise(entry.Damage, "repair the file and restart the server, or destroy the container")))
			c.Snapshot = &depot.Snapshot{Allocation: m.allocation, Handle: depot.Text(id), State: depot.Active, Events: []string{eventDamaged}}
			if found == frozen {
				c.Snapshot.State = depot.Paused
			} else if found != running {
				c.Snapshot.State, c.Snapshot.NeedsBoot = depot.Stopped, true
			}
		case handles[c.Snapshot.Handle]:
			r.log.Error("two containers have one handle; the second goes by its id", "handle", c.Snapshot.Handle, "id", id)
			c.Snapshot.Handle = depot.Text(id)
		}
		handles[c.Snapshot.Handle] = true
		c.Snapshot.NeedsBoot = c.Snapshot.NeedsBoot || found == absent
		m.needsBoot.Store(c.Snapshot.NeedsBoot)
		r.pools.restore(m.allocation.Subnet, m.allocation.IDs)
		living = append(living, c)
	}
	slices.SortFunc(living, func(a, b *Recovered) int {
		return cmp.Or(a.Snapshot.Created().Compare(b.Snapshot.Created()), cmp.Compare(a.Machine.allocation.ID, b.Machine.allocation.ID))
	})
	return living, dead
}
