package machine

import (
	"context"
	"errors"

	"github.com/warden/warden/netin"
)

// Discard has the machine torn down in the background, and returns a channel
// that closes when the first attempt is over. Call it once.
func (m *Machine) Discard() <-chan struct{} {
	m.handlers.Store(nil)
	if m.destroyed.Load() {
		m.host.revocations.begin(m.link.ContainerIP())
	}
	m.mu.Lock()
	m.discarded = true
	m.mu.Unlock()
	m.releaseVolumes() // A client may remove them as soon as its Destroy is answered.
	return m.host.teardowns.add(m.allocation.ID, m.tearDown)
}

// tearDown removes all of a machine, however far it was built or an earlier
// teardown got. It serves Destroy, a failed Create and recovery alike.
func (m *Machine) tearDown(ctx context.Context) error {
	// A copy under way holds the disk, and a change may yet add a rule.
	m.users.Wait()
	a := m.Allocation()
	if m.dir != "" {
		defer m.host.descriptors.Borrow()()
		if err := m.halt(ctx); err != nil {
			return err
		}
		m.Detach()
		// A firewall that fails must not keep the disk from being freed. The link
		// goes last, by when the dying namespace has usually taken it along.
		if err := errors.Join(m.disk.Remove(ctx), a.Cgroup.Remove(ctx),
			m.removeRules(ctx), m.link.Remove()); err != nil {
			return err
		}
	}
	// After a crash, only the directory would tell that the image had this user.
	if m.releaseImage != nil {
		m.releaseImage()
	}
	if m.dir != "" {
		if err := m.host.depot.Remove(m.dir, a.ID); err != nil {
			return err
		}
	}
	m.LeavePort()
	m.releasePorts(func(netin.Mapping) bool { return true })
	m.host.pools.release(a.Subnet, a.IDs)
	return nil
}
