package gateway

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/net/firewall"
	"github.com/warden/warden/internal/net/hostname"
	"github.com/warden/warden/proto"
)

const maxDestinations = 128

// An egress is a sandbox's outbound rules as its customer gave them. What is
// allowed wins over what is denied.
type egress struct {
	Internet *bool    `json:"internet,omitzero"`
	Allow    []string `json:"allow,omitempty"`
	Deny     []string `json:"deny,omitempty"`
}

type egressBody struct {
	AllowOut    []string                   `json:"allowOut"`
	DenyOut     []string                   `json:"denyOut"`
	Rules       map[string]json.RawMessage `json:"rules"`
	EgressProxy map[string]json.RawMessage `json:"egressProxy"`
}

func (b egressBody) parse(internet *bool) (egress, error) {
	switch {
	case len(b.Rules) > 0:
		return egress{}, unsupported("rules that transform requests")
	case b.EgressProxy != nil:
		return egress{}, unsupported("egress proxies")
	case len(b.AllowOut) > maxDestinations || len(b.DenyOut) > maxDestinations:
		return egress{}, fault.Invalid.Errorf("allowOut and denyOut may have %d entries each", maxDestinations)
	}
	return egress{internet, b.AllowOut, b.DenyOut}, nil
}

var everywhere = iprange.Of(netip.MustParsePrefix("0.0.0.0/0"))

// parseRange takes an address or a CIDR block. One of IPv6 gives no range, since
// sandboxes have none of its addresses.
func parseRange(text string) (ranges []iprange.Range, ok bool) {
	prefix, err := netip.ParsePrefix(text)
	if address, addressErr := netip.ParseAddr(text); addressErr == nil {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	if err == nil && prefix.Addr().Is4() {
		ranges = append(ranges, iprange.Of(prefix))
	}
	return ranges, err == nil
}

func public(r iprange.Range) bool {
	return !slices.ContainsFunc(firewall.NotInternet(), func(p netip.Prefix) bool { return r.Contains(p.Addr()) || p.Contains(r.First) })
}

// destinations reads the entries. None that it returns as allowed is private,
// unless it is everywhere.
func (e egress) destinations() (allowed, denied []iprange.Range, hosts []string, err error) {
	for _, text := range e.Deny {
		ranges, ok := parseRange(text)
		if !ok {
			return nil, nil, nil, fault.Invalid.Errorf("denyOut: %.64q is neither an address nor a CIDR block", text)
		}
		denied = append(denied, ranges...)
	}
	for _, text := range e.Allow {
		ranges, ok := parseRange(text)
		switch {
		case !ok:
			host, err := hostname.ParsePattern(text)
			if err != nil {
				return nil, nil, nil, fault.Invalid.Errorf("allowOut: %.64q is not an address, a CIDR block or a host name", text)
			}
			hosts = append(hosts, host)
		case len(ranges) == 0:
			return nil, nil, nil, unsupported("IPv6 in sandboxes")
		case ranges[0] != everywhere && !public(ranges[0]):
			return nil, nil, nil, fault.Denied.Errorf("allowOut: %s has addresses that are not public, and those stay closed", text)
		}
		allowed = append(allowed, ranges...)
	}
	return allowed, denied, hosts, nil
}

// rules returns the server's rules for e, each as Info shows it. There a denial
// wins, so it gets only what nothing allows.
func (e egress) rules(internetOffered bool) (rules []*proto.NetOutRule, err error) {
	allowed, denied, hosts, err := e.destinations()
	if err != nil {
		return nil, err
	}
	if !internetOffered {
		if len(e.Allow) > 0 || e.Internet != nil && *e.Internet {
			return nil, fault.Denied.Errorf("the operator of this gateway gives sandboxes no access to the internet")
		}
		return nil, nil
	}
	if isFalse(e.Internet) {
		denied = append(denied, everywhere)
	}
	all := new(proto.NetOutRequest_ALL)
	open := len(without([]iprange.Range{everywhere}, denied)) > 0 || slices.Contains(allowed, everywhere)
	if open {
		for _, r := range without(denied, allowed) {
			rules = append(rules, &proto.NetOutRule{Protocol: all, Deny: []string{r.Short()}})
		}
		return append(rules, &proto.NetOutRule{Protocol: all, Internet: new(true)}), nil
	}
	for _, r := range outermost(allowed) {
		rules = append(rules, &proto.NetOutRule{Protocol: all, Network: new(r.Short())})
	}
	for _, host := range hosts {
		rules = append(rules, &proto.NetOutRule{Protocol: all, Host: &host})
	}
	return rules, nil
}

// without returns the addresses of ranges that are in none of the holes.
func without(ranges, holes []iprange.Range) []iprange.Range {
	// Nested ranges would each be cut by every hole.
	ranges = outermost(ranges)
	for _, hole := range holes {
		var rest []iprange.Range
		for _, r := range ranges {
			if r.Last.Less(hole.First) || hole.Last.Less(r.First) {
				rest = append(rest, r)
				continue
			}
			if r.First.Less(hole.First) {
				rest = append(rest, iprange.Range{First: r.First, Last: hole.First.Prev()})
			}
			if hole.Last.Less(r.Last) {
				rest = append(rest, iprange.Range{First: hole.Last.Next(), Last: r.Last})
			}
		}
		ranges = rest
	}
	return ranges
}

// outermost leaves out the ranges that lie within another.
func outermost(ranges []iprange.Range) (kept []iprange.Range) {
	within := func(inner, outer iprange.Range) bool {
		return outer.Contains(inner.First) && outer.Contains(inner.Last)
	}
	for _, r := range ranges {
		if !slices.ContainsFunc(kept, func(k iprange.Range) bool { return within(r, k) }) {
			kept = append(slices.DeleteFunc(kept, func(k iprange.Range) bool { return within(k, r) }), r)
		}
	}
	return kept
}
