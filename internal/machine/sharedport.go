package machine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/portpool"
)

// sharedPorts holds a port in the pool from its first member until its last has gone.
type sharedPorts struct {
	mu     sync.Mutex
	claims map[uint16]portClaim
}

type portClaim struct {
	name    depot.Text
	members int
}

// join calls take if the port has no member yet.
func (s *sharedPorts) join(port depot.SharedPort, take func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	claim, shared := s.claims[port.Host]
	if shared && claim.name != port.Name {
		return fmt.Errorf("tcp port %d is %w by %.200q", port.Host, portpool.ErrTaken, claim.name)
	} else if !shared {
		if err := take(); err != nil {
			return err
		}
	}
	if s.claims == nil {
		s.claims = map[uint16]portClaim{}
	}
	s.claims[port.Host] = portClaim{port.Name, claim.members + 1}
	return nil
}

func (s *sharedPorts) leave(port uint16, pool *portpool.Pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	claim := s.claims[port]
	if claim.members--; claim.members > 0 {
		s.claims[port] = claim
		return
	}
	delete(s.claims, port)
	pool.Release(string(netin.TCP), port)
}

// JoinPort makes the machine a member of a port, until [Machine.LeavePort] or the
// teardown. It gets no connections before [Machine.Serve].
func (m *Machine) JoinPort(port depot.SharedPort) error {
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	take := func() error {
		_, err := m.host.ports.Take(string(netin.TCP), port.Host)
		return err
	}
	err := m.host.sharedPorts.join(port, take)
	if errors.Is(err, portpool.ErrTaken) {
		m.host.teardowns.settle() // A container that was just destroyed may hold it.
		err = m.host.sharedPorts.join(port, take)
	}
	if errors.Is(err, portpool.ErrTaken) {
		return fault.AlreadyExists.Of(fault.Port).Wrap(fault.Advise(err, "choose another port"))
	} else if err != nil {
		return err
	}
	m.member.Store(new(m.memberOf(port)))
	return nil
}

func (m *Machine) memberOf(port depot.SharedPort) firewall.Member {
	return firewall.Member{ID: m.allocation.ID, Address: m.link.ContainerIP(), Host: port.Host, Container: port.Container}
}

// LeavePort undoes a JoinPort, if there was one. The firewall must not know the member.
func (m *Machine) LeavePort() {
	if member := m.member.Swap(nil); member != nil {
		m.host.sharedPorts.leave(member.Host, m.host.ports)
	}
}

// Serving reports whether new connections to its shared port reach the machine.
func (m *Machine) Serving() bool {
	member := m.member.Load()
	return member != nil && member.Serving
}

// Serve lets new connections to its shared port reach the machine, or not. Calls
// must not be concurrent.
func (m *Machine) Serve(serving bool) error {
	current := m.member.Load()
	if current == nil || current.Serving == serving {
		return nil
	}
	if err := m.use(); err != nil {
		return err
	}
	defer m.users.Done()
	ctx, cancel := kernelContext()
	defer cancel()
	next := *current
	next.Serving = serving
	if err := m.host.firewall.SetMember(ctx, next); err != nil {
		return fmt.Errorf("change the members of port %d: %w", next.Host, err)
	}
	m.member.Store(&next)
	return nil
}

// Connections counts the open connections that came through the machine's shared port.
func (m *Machine) Connections() (int, error) {
	member := m.member.Load()
	if member == nil {
		return 0, nil
	}
	return m.host.firewall.Connections(*member)
}

// restoreSharedPorts leaves serving whoever was, until their inits have reported.
func (r *resources) restoreSharedPorts(ctx context.Context, living []*Recovered) error {
	var machines []*Machine
	var members []firewall.Member
	for _, c := range living {
		s, port := c.Snapshot, c.Snapshot.SharedPort
		if port == nil {
			continue
		}
		err := r.sharedPorts.join(*port, func() error { r.ports.Restore(string(netin.TCP), port.Host); return nil })
		if c.Machine.warn("restore the container's shared port", err); err == nil {
			member := c.Machine.memberOf(*port)
			member.Serving = port.Open && s.State == depot.Active && !s.NeedsBoot
			machines, members = append(machines, c.Machine), append(members, member)
		}
	}
	members, err := r.firewall.AdoptMembers(ctx, members)
	for i := range members {
		machines[i].member.Store(&members[i])
	}
	return err
}
