package container

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/portpool"
	"github.com/warden/warden/proto"
)

const maxMappings = 1024

var protocols = map[proto.PortMapping_Protocol]netin.Protocol{proto.PortMapping_TCP: netin.TCP, proto.PortMapping_UDP: netin.UDP}

// AroundNetIn keeps other changes out, and refuses a stopped container.
func (h hooks) AroundNetIn(_ *proto.NetInRequest, _ *proto.NetInResponse, next func() error) error {
	if err := h.requireUnstopped(); err != nil {
		return err
	}
	return h.exclusively(next)
}

// DoNetIn maps a host port to the container.
func (h hooks) DoNetIn(req *proto.NetInRequest, res *proto.NetInResponse) error {
	mapped, err := h.mapPorts(&proto.PortMapping{HostPort: req.HostPort, ContainerPort: req.ContainerPort, Protocol: req.Protocol})
	if err != nil {
		return err
	}
	res.HostPort, res.ContainerPort = mapped[0].HostPort, mapped[0].ContainerPort
	return nil
}

// AroundNetInRemove keeps other changes out.
func (h hooks) AroundNetInRemove(_ *proto.NetInRemoveRequest, _ *proto.NetInRemoveResponse, next func() error) error {
	return h.exclusively(next)
}

// DoNetInRemove removes a mapping and frees its port.
func (h hooks) DoNetInRemove(req *proto.NetInRemoveRequest, _ *proto.NetInRemoveResponse) error {
	mappings, protocol := h.snapshot().Mappings, protocols[req.GetProtocol()]
	i := slices.IndexFunc(mappings, func(m netin.Mapping) bool { return uint32(m.Host) == req.GetHostPort() && m.Protocol == protocol })
	if i < 0 {
		return fault.Advise(fmt.Errorf("no such mapping: %s port %d is not mapped to this container", req.GetProtocol(), req.GetHostPort()),
			"Info lists its mappings; give the host's port, and the protocol if it is UDP")
	}
	if err := h.changeFirewall(func(s *depot.Settings) { s.Mappings = slices.Delete(slices.Clone(mappings), i, i+1) }); err != nil {
		return err
	}
	h.host.ports.Release(string(protocol), mappings[i].Host)
	return nil
}

// mapPorts makes all the mappings or none, and returns them with their ports filled in.
func (c *instance) mapPorts(wanted ...*proto.PortMapping) (_ []*proto.PortMapping, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	if err := atMost(maxMappings, len(c.snapshot().Mappings)+len(wanted), "port mappings"); err != nil {
		return nil, err
	}
	var taken []netin.Mapping
	defer func() {
		if err != nil {
			for _, m := range taken {
				c.host.ports.Release(string(m.Protocol), m.Host)
			}
		}
	}()
	for _, w := range wanted {
		mapping, err := c.host.takePort(w)
		if err != nil {
			return nil, err
		}
		taken = append(taken, mapping)
	}
	if err := c.changeFirewall(func(s *depot.Settings) { s.Mappings = slices.Concat(s.Mappings, taken) }); err != nil {
		return nil, fmt.Errorf("map port %d: %w", taken[0].Host, err)
	}
	return mappingsToWire(taken), nil
}

func (h *Host) takePort(wanted *proto.PortMapping) (netin.Mapping, error) {
	protocol, known := protocols[wanted.GetProtocol()]
	if !known {
		return netin.Mapping{}, fmt.Errorf("protocol %d is neither TCP nor UDP", wanted.GetProtocol())
	}
	if port := max(wanted.GetHostPort(), wanted.GetContainerPort()); port > math.MaxUint16 {
		return netin.Mapping{}, fmt.Errorf("port %d is out of range: the highest is 65535", port)
	}
	port, err := h.ports.Take(string(protocol), uint16(wanted.GetHostPort()))
	if errors.Is(err, portpool.ErrTaken) || errors.Is(err, portpool.ErrExhausted) {
		h.janitor.settle() // a container that was just destroyed may hold it
		port, err = h.ports.Take(string(protocol), uint16(wanted.GetHostPort()))
	}
	switch {
	case errors.Is(err, portpool.ErrTaken):
		err = fault.Advise(err, "leave host_port out to get a free one")
	case errors.Is(err, portpool.ErrExhausted):
		err = fault.Advise(err, "destroy a container, remove a mapping or raise port.pool_size")
	}
	return netin.Mapping{Protocol: protocol, Host: port, Container: cmp.Or(uint16(wanted.GetContainerPort()), port)}, err
}

func (c *instance) changeFirewall(edit func(*depot.Settings)) error {
	return c.change(edit, func() error {
		ctx, cancel := kernelContext()
		defer cancel()
		return c.host.firewall.Set(ctx, c.policy())
	})
}

func (c *instance) policy() firewall.Policy {
	s := c.snapshot()
	return firewall.Policy{ID: c.ID, Address: c.link.ContainerIP(), Mappings: s.Mappings, Egress: s.Egress}
}

func mappingsToWire(mappings []netin.Mapping) []*proto.PortMapping {
	var wire []*proto.PortMapping
	for _, m := range mappings {
		protocol := proto.PortMapping_TCP
		if m.Protocol == netin.UDP {
			protocol = proto.PortMapping_UDP
		}
		wire = append(wire, &proto.PortMapping{HostPort: new(uint32(m.Host)), ContainerPort: new(uint32(m.Container)), Protocol: &protocol})
	}
	return wire
}
