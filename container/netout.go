package container

import (
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

const maxEgressRules = 16384

// AroundNetOut keeps other changes out, and refuses a stopped container.
func (h hooks) AroundNetOut(_ *proto.NetOutRequest, _ *proto.NetOutResponse, next func() error) error {
	if err := h.c.requireUnstopped(); err != nil {
		return err
	}
	return h.c.exclusively(next)
}

// DoNetOut opens a destination to the container, or shuts it.
func (h hooks) DoNetOut(req *proto.NetOutRequest, _ *proto.NetOutResponse) error {
	added, err := firewall.ParseRules(req)
	if err != nil {
		return err
	}
	rules, err := withRules(h.c.snapshot().Egress, added)
	if err != nil {
		return err
	}
	return h.c.change(func(s *depot.Settings) { s.Egress = rules })
}

// AroundNetOutRemove keeps other changes out.
func (h hooks) AroundNetOutRemove(_ *proto.NetOutRemoveRequest, _ *proto.NetOutRemoveResponse, next func() error) error {
	return h.c.exclusively(next)
}

// DoNetOutRemove deletes rules, and cuts the connections that no other rule allows.
func (h hooks) DoNetOutRemove(req *proto.NetOutRemoveRequest, _ *proto.NetOutRemoveResponse) error {
	named, err := firewall.ParseRules(&proto.NetOutRequest{
		Network: req.Network, Internet: req.Internet, Deny: req.Deny, Host: req.Host,
		Protocol: req.Protocol, Port: req.Port, PortRange: req.PortRange, IcmpType: req.IcmpType, IcmpCode: req.IcmpCode,
	})
	if err != nil {
		return err
	}
	unwanted := map[firewall.Rule]bool{}
	for _, r := range named {
		unwanted[r] = true
	}
	old := h.c.snapshot().Egress
	rules := slices.DeleteFunc(slices.Clone(old), func(r firewall.Rule) bool {
		r.Log = false
		return unwanted[r]
	})
	if len(rules) == len(old) {
		return fault.NotFound.Of(fault.Network).New("no such rule: the container has none with that destination, protocol and ports",
			"Info lists its rules; give one as it is shown there")
	}
	return h.c.change(func(s *depot.Settings) { s.Egress = rules })
}

// revokeRules takes the rules that name a destroyed container out of the others'
// records. Its teardown takes them out of the firewall before the address is reused.
func (c *instance) revokeRules() {
	c.host.living.Delete(c)
	_, address := c.machine.Addresses()
	for key := range c.host.living.Range {
		other := key.(*instance)
		if _, named := firewall.WithoutContainer(other.snapshot().Egress, address); !named {
			continue
		}
		other.changing.Lock()
		other.note(func(s *depot.Snapshot) error {
			s.Egress, _ = firewall.WithoutContainer(s.Egress, address)
			return nil
		})
		other.changing.Unlock()
	}
}

// withRules returns old followed by added. The latest matching rule wins, so an
// earlier twin would never match again and is left out.
func withRules(old, added []firewall.Rule) ([]firewall.Rule, error) {
	distinct, seen := make([]firewall.Rule, 0, len(added)), make(map[firewall.Rule]bool, len(added))
	for _, r := range slices.Backward(added) {
		if !seen[r] {
			distinct, seen[r] = append(distinct, r), true
		}
	}
	slices.Reverse(distinct)
	rules := append(slices.DeleteFunc(slices.Clone(old), func(r firewall.Rule) bool { return seen[r] }), distinct...)
	return rules, atMost(maxEgressRules, len(rules), "NetOut rules")
}

// parseNetOut reads the rules of a Create.
func parseNetOut(wanted []*proto.NetOutRule) (rules []firewall.Rule, err error) {
	rules = slices.Grow(rules, min(len(wanted), maxEgressRules))
	for _, w := range wanted {
		added, err := firewall.ParseRules(&proto.NetOutRequest{
			Network: w.Network, Internet: w.Internet, Deny: w.Deny, Host: w.Host, Log: w.Log,
			Protocol: w.Protocol, Port: w.Port, PortRange: w.PortRange, IcmpType: w.IcmpType, IcmpCode: w.IcmpCode,
		})
		if err != nil {
			return nil, err
		}
		if rules = append(rules, added...); len(rules) > maxEgressRules {
			return nil, atMost(maxEgressRules, len(rules), "NetOut rules")
		}
	}
	return withRules(nil, rules)
}

func rulesToWire(rules []firewall.Rule) (wire []*proto.NetOutRule) {
	for _, r := range rules {
		wire = append(wire, r.Wire())
	}
	return wire
}
