package firewall

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/net/network"
)

// A flush must leave containers with no more than they had. Their links mark
// every packet, and the kernel drops what stays marked, so a packet passes only
// through chains that are in place:
//
//   - Without the mangle table nothing is forwarded, as that clears MarkNoForward.
//   - Without the filter table MarkUnfiltered stays. The kernel then drops what
//     is for the host, and the mangle table what is forwarded.

func clearMark(bit uint32) string { return fmt.Sprintf("-j MARK --set-xmark 0x0/%#x", bit) }

// filtered leads each chain that decides on a container's packets.
var filtered = fromContainer + clearMark(network.MarkUnfiltered)

// An emptied chain must not lift a denial. So MarkUnfiltered is set again before
// the denials, their chains are entered by goto, and only a last line clears it.
var (
	beforeDenials = fmt.Sprintf("-j MARK --set-xmark %#x/%#[1]x", network.MarkUnfiltered)
	notDenied     = clearMark(network.MarkUnfiltered)
)

var unmarkLines = []string{
	fromContainer + clearMark(network.MarkNoForward),
	// A connection is tracked only once its first packet has passed.
	fromContainer + "-m conntrack --ctstate RELATED,ESTABLISHED " + clearMark(network.MarkUnfiltered),
}

// unfilteredLines drops what containers at the given addresses sent past the
// filter table, and what was sent past it to any container.
func unfilteredLines(containers []netip.Prefix) (lines []string) {
	for _, from := range containers {
		lines = append(lines,
			fmt.Sprintf("-s %s -m mark --mark %#x/%#[2]x -j DROP", from, network.MarkUnfiltered),
			fmt.Sprintf("-s %s -j RETURN", from))
	}
	if lines == nil {
		return nil
	}
	return append(lines, toContainer+"-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -m addrtype ! --src-type LOCAL -j DROP")
}

// changesToward returns what turns have into want. Without FailClosed it removes
// the mangle table's chains, which an earlier release would leave for good, and
// takes their hooks out of have.
func (k *kernel) changesToward(want plan, have *held) (batch, error) {
	if k.options.FailClosed {
		return difference(have.chains, want.chains), nil
	}
	unused := func(c chain) bool { return c == unmarkChain || c == unfilteredChain }
	chains := maps.Clone(want.chains)
	maps.DeleteFunc(chains, func(c chain, _ []string) bool { return unused(c) })
	changes := difference(have.chains, chains)
	for _, h := range have.hooks {
		if unused(h.to) {
			changes.unhook(have.chains, h)
		}
	}
	for _, h := range have.native {
		if unused(h.to) {
			if err := h.replace(false); err != nil {
				return nil, err
			}
		}
	}
	have.hooks = slices.DeleteFunc(slices.Clone(have.hooks), func(h hook) bool { return unused(h.to) })
	have.native = slices.DeleteFunc(have.native, func(h nativeHook) bool { return unused(h.to) })
	return changes, nil
}
