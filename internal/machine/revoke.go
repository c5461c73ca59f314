package machine

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"

	"github.com/warden/warden/internal/net/firewall"
)

// revocations are the addresses of destroyed containers that other containers'
// rules may still name in the firewall.
type revocations struct {
	mu      sync.Mutex
	pending map[netip.Addr]chan struct{} // each closes when those rules are gone
}

func (r *revocations) begin(address netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = map[netip.Addr]chan struct{}{}
	}
	r.pending[address] = make(chan struct{})
}

func (r *revocations) current() map[netip.Addr]chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.pending)
}

// await keeps a new rule, meant for the next container at an address, from
// being revoked with those for the last.
func (r *revocations) await(ctx context.Context, rules []firewall.Rule) error {
	for address, done := range r.current() {
		if _, named := firewall.WithoutContainer(rules, address); !named {
			continue
		}
		select {
		case <-done:
		case <-ctx.Done():
			return fmt.Errorf("wait for the teardown of the container at %s: %w", address, context.Cause(ctx))
		}
	}
	return nil
}

// removeRules takes the machine out of the firewall.
func (m *Machine) removeRules(ctx context.Context) error {
	r, id, address := &m.host.revocations, m.allocation.ID, m.link.ContainerIP()
	r.mu.Lock()
	done := r.pending[address]
	r.mu.Unlock()
	if done == nil {
		return m.host.firewall.Remove(ctx, id, address)
	}
	if err := m.host.firewall.Revoke(ctx, id, address); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pending, address)
	close(done)
	return nil
}

// revokeRules drops the rules that name a container which ended while no server
// ran, or whose Destroy was cut short. It saves the records at once: after the
// teardown of the dead, nothing would tell another server which rules must go.
func revokeRules(living []*Recovered, dead []*Machine) {
	for _, c := range living {
		revoked := false
		for _, m := range dead {
			if rules, named := firewall.WithoutContainer(c.Snapshot.Egress, m.link.ContainerIP()); named {
				c.Snapshot.Egress, revoked = rules, true
			}
		}
		if revoked && c.Machine.Save(c.Snapshot) != nil {
			c.Corrected = true // The caller tries again, and logs a failure.
		}
	}
}
