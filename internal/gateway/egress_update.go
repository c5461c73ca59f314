package gateway

import (
	"net/http"
	"slices"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/proto"
)

// setEgress replaces a sandbox's rules.
func (g *Gateway) setEgress(c *call, s *sandbox) error {
	body, err := readJSON[struct {
		egressBody
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}](c)
	if err != nil {
		return err
	}
	next, err := body.parse(body.AllowInternetAccess)
	if err != nil {
		return err
	}
	rules, err := next.rules(g.Internet)
	if err != nil {
		return err
	}
	record, err := jsonLabel(egressLabel, "network", next)
	if err != nil {
		return err
	}
	for _, request := range ruleChanges(s.id, s.info.GetNetOut(), rules) {
		if _, err := s.host.Do(c.ctx, request); err != nil {
			return err
		}
	}
	if err := s.setLabel(c.ctx, record); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// ruleChanges returns the requests that lead from one set of rules to another.
// Denials come first and go last, so that nothing opens meanwhile that both sets
// shut. Openings come before they go, so that no connection is cut that both allow.
func ruleChanges(handle string, from, to []*proto.NetOutRule) []proto.Payload {
	lacks := func(rules []*proto.NetOutRule, r *proto.NetOutRule) bool {
		return !slices.ContainsFunc(rules, func(other *proto.NetOutRule) bool { return protobuf.Equal(r, other) })
	}
	var deny, open, shut, undeny []proto.Payload
	for _, r := range to {
		add := &proto.NetOutRequest{Handle: &handle, Protocol: r.Protocol, Network: r.Network, Internet: r.Internet, Host: r.Host, Deny: r.Deny}
		if lacks(from, r) && len(r.Deny) > 0 {
			deny = append(deny, add)
		} else if lacks(from, r) {
			open = append(open, add)
		}
	}
	for _, r := range from {
		remove := &proto.NetOutRemoveRequest{
			Handle: &handle, Protocol: r.Protocol, Network: r.Network, Internet: r.Internet, Host: r.Host, Deny: r.Deny,
			Port: r.Port, PortRange: r.PortRange, IcmpType: r.IcmpType, IcmpCode: r.IcmpCode,
		}
		if lacks(to, r) && len(r.Deny) > 0 {
			undeny = append(undeny, remove)
		} else if lacks(to, r) {
			shut = append(shut, remove)
		}
	}
	return slices.Concat(deny, open, shut, undeny)
}
