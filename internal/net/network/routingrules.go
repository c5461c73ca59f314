package network

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A routingRule is one of the policy routing rules, as in ip-rule(8), that let
// an interface of the host forward only to containers. They are no part of
// netfilter, so flushing the firewall leaves them in place.
type routingRule struct {
	priority int
	device   string
	to       netip.Prefix // zero for every destination
	table    int          // the table to look in, or dropTable
}

// dropTable stands for a rule that drops packets and looks in no table.
const dropTable = unix.RT_TABLE_UNSPEC

// routingRules is what the kernel holds.
type routingRules struct {
	ours []routingRule
	// firstForeign is the lowest priority at which another rule may forward.
	firstForeign int
}

func listRoutingRules(h *netlink.Handle) (routingRules, error) {
	all, err := h.RuleList(unix.AF_INET)
	if err != nil {
		return routingRules{}, fmt.Errorf("list the routing rules (CONFIG_IP_MULTIPLE_TABLES): %w", err)
	}
	const mainPriority = 32766
	rules := routingRules{firstForeign: mainPriority}
	for _, r := range all {
		if own, ok := recognize(r); ok {
			rules.ours = append(rules.ours, own)
		} else if r.Table != unix.RT_TABLE_LOCAL {
			rules.firstForeign = min(rules.firstForeign, r.Priority)
		}
	}
	return rules, nil
}

// recognize knows our rules by their protocol and shape. The kernel itself
// makes none that names an interface.
func recognize(r netlink.Rule) (routingRule, bool) {
	own := routingRule{priority: r.Priority, device: r.IifName, table: r.Table}
	if r.Dst != nil {
		own.to, _ = netip.ParsePrefix(r.Dst.String())
	}
	shaped := r.Table == unix.RT_TABLE_LOCAL || r.Table == unix.RT_TABLE_MAIN && r.Dst != nil || r.Table == dropTable && r.Mask != nil
	return own, shaped && r.Protocol == unix.RTPROT_KERNEL && r.IifName != "" && r.Src == nil && r.Mark == 0
}

func (r routingRule) netlink() *netlink.Rule {
	rule := netlink.NewRule()
	rule.Priority, rule.IifName, rule.Table = r.priority, r.device, r.table
	// systemd-networkd deletes the rules that it did not make, except the kernel's.
	rule.Protocol = unix.RTPROT_KERNEL
	if r.to.IsValid() {
		rule.Dst = ipNet(r.to)
	}
	if r.table == dropTable {
		// A packet that the host's firewall has marked is left to the host's own
		// rules. A transparent proxy receives its traffic that way.
		rule.Type, rule.Mask = unix.FR_ACT_BLACKHOLE, new(uint32(math.MaxUint32))
	}
	return rule
}

func (rules routingRules) confines(device string) bool {
	return slices.ContainsFunc(rules.ours, func(r routingRule) bool { return r.device == device })
}

// confine makes our rules those for the given interfaces, and reports whether
// that changed any. They go ahead of all others, since a VPN's rules would
// otherwise route the packets first.
func (rules routingRules) confine(h *netlink.Handle, devices []string, containers []netip.Prefix) (changed bool, err error) {
	first := max(rules.firstForeign-3, 1)
	var want []routingRule
	for _, device := range devices {
		// The kernel's rule for local addresses may be moved behind ours, as it
		// is on hosts with VRFs. This copy keeps the host reachable.
		want = append(want, routingRule{priority: first, device: device, table: unix.RT_TABLE_LOCAL})
		for _, prefix := range containers {
			want = append(want, routingRule{priority: first + 1, device: device, to: prefix, table: unix.RT_TABLE_MAIN})
		}
		want = append(want, routingRule{priority: first + 2, device: device, table: dropTable})
	}
	// A rule that drops is added after its exceptions and deleted before them.
	for _, r := range want {
		if !slices.Contains(rules.ours, r) {
			changed = true
			if err := h.RuleAdd(r.netlink()); err != nil && !errors.Is(err, unix.EEXIST) {
				return changed, fmt.Errorf("add a routing rule for %s: %w", r.device, err)
			}
		}
	}
	for _, r := range slices.Backward(rules.ours) {
		if !slices.Contains(want, r) {
			changed = true
			if err := h.RuleDel(r.netlink()); err != nil && !errors.Is(err, unix.ENOENT) {
				return changed, fmt.Errorf("delete a routing rule for %s: %w", r.device, err)
			}
		}
	}
	return changed, nil
}
