package machine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/network"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/portpool"
)

// TakePort reserves a mapping's host port until [Machine.ReleasePort] or the
// teardown, and returns the mapping with its ports filled in. A host port of 0
// asks for one from the pool, and a container port of 0 equals the host's.
func (m *Machine) TakePort(wanted netin.Mapping) (netin.Mapping, error) {
	if err := m.use(); err != nil {
		return netin.Mapping{}, err
	}
	defer m.users.Done()
	if err := checkAddress(wanted); err != nil {
		return netin.Mapping{}, err
	}
	pool := m.host.ports.On(wanted.Address)
	port, err := pool.Take(string(wanted.Protocol), wanted.Host)
	if errors.Is(err, portpool.ErrTaken) || errors.Is(err, portpool.ErrExhausted) {
		m.host.teardowns.settle() // A container that was just destroyed may hold it.
		port, err = pool.Take(string(wanted.Protocol), wanted.Host)
	}
	switch {
	case errors.Is(err, portpool.ErrTaken):
		return netin.Mapping{}, fault.AlreadyExists.Of(fault.Port).Wrap(fault.Advise(err, "leave host_port out to get a free one"))
	case errors.Is(err, portpool.ErrExhausted):
		return netin.Mapping{}, fault.Exhausted.Of(fault.Port).Wrap(fault.Advise(err, "destroy a container, remove a mapping or raise port.pool_size"))
	case err != nil:
		return netin.Mapping{}, err
	}
	wanted.Host, wanted.Container = port, cmp.Or(wanted.Container, port)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ports = append(m.ports, wanted)
	return wanted, nil
}

func checkAddress(mapping netin.Mapping) error {
	if mapping.Address.IsValid() && !network.IsLocal(mapping.Address) {
		return fault.Invalid.Of(fault.Network).New(
			fmt.Sprintf("%s is not an address of this host", mapping.Address), "give one that `ip address` shows, or none for all of them")
	}
	return nil
}

// checkPorts fails if the host has lost a mapping's address or taken its port.
func (m *Machine) checkPorts(mappings []netin.Mapping) error {
	for _, held := range mappings {
		if err := checkAddress(held); err != nil {
			return err
		}
		// A pool that holds nothing looks only at the host's processes.
		if _, err := portpool.New(0, 0).On(held.Address).Take(string(held.Protocol), held.Host); err != nil {
			return fault.Advise(err, "free the port, or remove the mapping")
		}
	}
	return nil
}

// ReleasePort frees the host port of a mapping that TakePort returned.
func (m *Machine) ReleasePort(mapping netin.Mapping) {
	m.releasePorts(func(held netin.Mapping) bool { return held == mapping })
}

func (m *Machine) releasePorts(chosen func(netin.Mapping) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ports = slices.DeleteFunc(m.ports, func(held netin.Mapping) bool {
		if !chosen(held) {
			return false
		}
		m.host.ports.On(held.Address).Release(string(held.Protocol), held.Host)
		return true
	})
}

// restorePorts marks the ports that a recovered machine holds.
func (m *Machine) restorePorts(mappings []netin.Mapping) {
	m.ports = slices.Clone(mappings)
	for _, held := range mappings {
		m.host.ports.On(held.Address).Restore(string(held.Protocol), held.Host)
	}
}
