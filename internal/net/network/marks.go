package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// A container's link sets these bits in the mark of every packet, and only the
// firewall's rules clear them. XFRM policies, which a flush of the firewall
// leaves in place, drop a packet that still has them. Routing rules could not,
// as they are consulted before the filter table has seen the packet.
const (
	// MarkNoForward must be cleared before routing, for a packet to be forwarded.
	MarkNoForward = 0x2000000
	// MarkUnfiltered must be cleared for a packet to reach the host's sockets.
	MarkUnfiltered = 0x4000000
)

const failClosedAdvice = "use a kernel with CONFIG_BPF_SYSCALL and xfrm_user, or add fail-closed to server.disabled_features"

// marker is the program that all links share. Classic BPF cannot write a mark.
var marker = sync.OnceValues(func() (*ebpf.Program, error) {
	const markOffset = 8 // in struct __sk_buff
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: "warden_mark", Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R2, MarkNoForward|MarkUnfiltered),
		asm.StoreMem(asm.R1, markOffset, asm.R2, asm.Word),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_UNSPEC)), // The guard gives the verdict.
		asm.Return(),
	}})
})

// Mark has an existing link mark its packets, if it is meant to. A link that an
// earlier release made does not yet. One that is not meant to stops.
func (l Link) Mark() error {
	return l.ifPresent("mark the packets of", func(h *netlink.Handle, end netlink.Link) error {
		if l.Marked {
			return l.attachMarker(h, end.Attrs().Index)
		}
		if err := h.FilterDel(&netlink.BpfFilter{FilterAttrs: markerAttrs(end.Attrs().Index), Fd: -1}); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}

func markerAttrs(index int) netlink.FilterAttrs {
	const handle = 2 // The kernel gave the guard 1.
	return netlink.FilterAttrs{LinkIndex: index, Parent: ingressHandle, Priority: guardPriority, Protocol: unix.ETH_P_ALL, Handle: handle}
}

// attachMarker must follow attachGuard. Of two filters with one priority, the
// later runs first.
func (l Link) attachMarker(h *netlink.Handle, index int) error {
	if !l.Marked {
		return nil
	}
	program, err := marker()
	if err != nil {
		return fault.Advise(fmt.Errorf("load the program that marks packets: %w", err), failClosedAdvice)
	}
	return h.FilterReplace(&netlink.BpfFilter{FilterAttrs: markerAttrs(index), Fd: program.FD(), Name: "warden_mark", DirectAction: true})
}

// A block is the XFRM policy that drops the marked packets from some addresses.
type block struct {
	direction netlink.Dir
	from      netip.Prefix
}

var blockedMarks = map[netlink.Dir]uint32{netlink.XFRM_DIR_FWD: MarkNoForward, netlink.XFRM_DIR_IN: MarkUnfiltered}

func (b block) policy() *netlink.XfrmPolicy {
	mark := blockedMarks[b.direction]
	return &netlink.XfrmPolicy{
		Dir: b.direction, Action: netlink.XFRM_POLICY_BLOCK, Mark: &netlink.XfrmMark{Value: mark, Mask: mark},
		Src: ipNet(b.from), Dst: ipNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)),
	}
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), 32)}
}

// BlockMarked has the kernel drop the marked packets of containers at the given
// addresses, and of no others. It reports whether it had to add a policy.
func BlockMarked(containers []netip.Prefix) (added bool, err error) {
	have, err := listBlocks()
	if len(containers) == 0 && errors.Is(err, unix.EPROTONOSUPPORT) {
		return false, nil // A kernel without XFRM has no policy to remove.
	} else if err != nil {
		return false, fault.Advise(fmt.Errorf("list the XFRM policies: %w", err), failClosedAdvice)
	}
	for _, from := range containers {
		for direction := range blockedMarks {
			if b := (block{direction, from}); !slices.Contains(have, b) {
				added, err = true, errors.Join(err, netlink.XfrmPolicyUpdate(b.policy()))
			}
		}
	}
	for _, b := range have {
		if !slices.Contains(containers, b.from) {
			err = errors.Join(err, netlink.XfrmPolicyDel(b.policy()))
		}
	}
	if err != nil {
		return added, fmt.Errorf("change the XFRM policies: %w", err)
	}
	return added, nil
}

// listBlocks knows our policies by their action and mark.
func listBlocks() (blocks []block, err error) {
	policies, err := netlink.XfrmPolicyList(unix.AF_INET)
	for _, p := range policies {
		mark, known := blockedMarks[p.Dir]
		if known && p.Action == netlink.XFRM_POLICY_BLOCK && p.Mark != nil && *p.Mark == (netlink.XfrmMark{Value: mark, Mask: mark}) {
			from, _ := netip.ParsePrefix(p.Src.String())
			blocks = append(blocks, block{p.Dir, from})
		}
	}
	return blocks, err
}
