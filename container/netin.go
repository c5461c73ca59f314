package container

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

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
	wanted, err := parseMapping(&proto.PortMapping{HostPort: req.HostPort, ContainerPort: req.ContainerPort, Protocol: req.Protocol, HostAddress: req.HostAddress})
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
	mappings := h.c.snapshot().Mappings
	i, err := findMapping(mappings, req)
	if err != nil {
		return err
	}
	if err := h.c.change(func(s *depot.Settings) { s.Mappings = slices.Delete(slices.Clone(mappings), i, i+1) }); err != nil {
		return err
	}
	h.c.machine.ReleasePort(mappings[i])
	return nil
}

// findMapping needs no address unless the port is mapped on several.
func findMapping(mappings []netin.Mapping, req *proto.NetInRemoveRequest) (int, error) {
	address, err := parseHostAddress(req.GetHostAddress())
	if err != nil {
		return 0, err
	}
	matches := func(m netin.Mapping) bool {
		return uint32(m.Host) == req.GetHostPort() && m.Protocol == protocols[req.GetProtocol()] &&
			(req.GetHostAddress() == "" || m.Address == address)
	}
	port := fmt.Sprintf("%s port %d", req.GetProtocol(), req.GetHostPort())
	if address.IsValid() {
		port += " of " + address.String()
	}
	switch i := slices.IndexFunc(mappings, matches); {
	case i < 0:
		return 0, fault.NotFound.Of(fault.Port).New("no such mapping: "+port+" is not mapped to this container",
			"Info lists its mappings; give the host's port, and the protocol if it is UDP")
	case slices.ContainsFunc(mappings[i+1:], matches):
		return 0, fault.Invalid.Of(fault.Port).New(port+" is mapped on several addresses", "name one in host_address")
	default:
		return i, nil
	}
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
	address, err := parseHostAddress(wanted.GetHostAddress())
	return netin.Mapping{Protocol: protocol, Address: address, Host: uint16(wanted.GetHostPort()), Container: uint16(wanted.GetContainerPort())}, err
}

// parseHostAddress returns zero for every address of the host.
func parseHostAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(cmp.Or(strings.TrimSpace(text), "0.0.0.0"))
	switch invalid := fault.Invalid.Of(fault.Network); {
	case err != nil:
		return netip.Addr{}, invalid.New(fmt.Sprintf("host_address %.64q is not an IPv4 address", text), "write it as four numbers, such as 127.0.0.1")
	case !address.Is4():
		return netip.Addr{}, invalid.Errorf("host_address %.64q is IPv6, and containers have only IPv4", text)
	case address.IsUnspecified():
		return netip.Addr{}, nil
	}
	return address, nil
}

func mappingsToWire(mappings []netin.Mapping) []*proto.PortMapping {
	var wire []*proto.PortMapping
	for _, m := range mappings {
		protocol := proto.PortMapping_TCP
		if m.Protocol == netin.UDP {
			protocol = proto.PortMapping_UDP
		}
		mapping := &proto.PortMapping{HostPort: new(uint32(m.Host)), ContainerPort: new(uint32(m.Container)), Protocol: &protocol}
		if m.Address.IsValid() {
			mapping.HostAddress = new(m.Address.String())
		}
		wire = append(wire, mapping)
	}
	return wire
}
