package container

import (
	"fmt"
	"math"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/proto"
)

const maxMappings = 1024

var protocols = map[proto.PortMapping_Protocol]netin.Protocol{proto.PortMapping_TCP: netin.TCP, proto.PortMapping_UDP: netin.UDP}

// AroundNetIn keeps other changes out, and refuses a stopped container.
func (h hooks) AroundNetIn(_ *proto.NetInRequest, _ *proto.NetInResponse, next func() error) error {
	if err := h.c.requireUnstopped(); err != nil {
		return err
	}
	return h.c.exclusively(next)
}

// DoNetIn maps a host port to the container.
func (h hooks) DoNetIn(req *proto.NetInRequest, res *proto.NetInResponse) error {
	c := h.c
	wanted, err := parseMapping(&proto.PortMapping{HostPort: req.HostPort, ContainerPort: req.ContainerPort, Protocol: req.Protocol})
	if err != nil {
		return err
	}
	if err := atMost(maxMappings, len(c.snapshot().Mappings)+1, "port mappings"); err != nil {
		return err
	}
	mapping, err := c.machine.TakePort(wanted)
	if err != nil {
		return err
	}
	if err := c.change(func(s *depot.Settings) { s.Mappings = append(slices.Clip(s.Mappings), mapping) }); err != nil {
		c.machine.ReleasePort(mapping)
		return fmt.Errorf("map port %d: %w", mapping.Host, err)
	}
	res.HostPort, res.ContainerPort = new(uint32(mapping.Host)), new(uint32(mapping.Container))
	return nil
}

// AroundNetInRemove keeps other changes out.
func (h hooks) AroundNetInRemove(_ *proto.NetInRemoveRequest, _ *proto.NetInRemoveResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoNetInRemove removes a mapping and frees its port.
func (h hooks) DoNetInRemove(req *proto.NetInRemoveRequest, _ *proto.NetInRemoveResponse) error {
	mappings, protocol := h.c.snapshot().Mappings, protocols[req.GetProtocol()]
	i := slices.IndexFunc(mappings, func(m netin.Mapping) bool { return uint32(m.Host) == req.GetHostPort() && m.Protocol == protocol })
	if i < 0 {
		return fault.NotFound.Of(fault.Port).New(
			fmt.Sprintf("no such mapping: %s port %d is not mapped to this container", req.GetProtocol(), req.GetHostPort()),
			"Info lists its mappings; give the host's port, and the protocol if it is UDP")
	}
	if err := h.c.change(func(s *depot.Settings) { s.Mappings = slices.Delete(slices.Clone(mappings), i, i+1) }); err != nil {
		return err
	}
	h.c.machine.ReleasePort(mappings[i])
	return nil
}

// takePorts reserves the host ports of a Create. If that fails, the teardown frees them.
func (c *instance) takePorts(wanted []netin.Mapping) (taken []netin.Mapping, err error) {
	for _, w := range wanted {
		mapping, err := c.machine.TakePort(w)
		if err != nil {
			return nil, err
		}
		taken = append(taken, mapping)
	}
	return taken, nil
}

func parseMappings(wanted []*proto.PortMapping) (mappings []netin.Mapping, err error) {
	if err := atMost(maxMappings, len(wanted), "port mappings"); err != nil {
		return nil, err
	}
	for _, w := range wanted {
		mapping, err := parseMapping(w)
		if err != nil {
			return nil, err
		}
		mappings = append(mappings, mapping)
	}
	return mappings, nil
}

// parseMapping leaves the ports 0 that the request leaves out.
func parseMapping(wanted *proto.PortMapping) (netin.Mapping, error) {
	protocol, known := protocols[wanted.GetProtocol()]
	if !known {
		return netin.Mapping{}, fault.Invalid.Of(fault.Port).Errorf("protocol %d is neither TCP nor UDP", wanted.GetProtocol())
	}
	if port := max(wanted.GetHostPort(), wanted.GetContainerPort()); port > math.MaxUint16 {
		return netin.Mapping{}, fault.Invalid.Of(fault.Port).Errorf("port %d is out of range: the highest is 65535", port)
	}
	return netin.Mapping{Protocol: protocol, Host: uint16(wanted.GetHostPort()), Container: uint16(wanted.GetContainerPort())}, nil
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
