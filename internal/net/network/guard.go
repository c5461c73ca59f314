package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets into an Ethernet frame.
const (
	etherType      = 12
	ethernetHeader = 14
	ipVersion      = ethernetHeader
	ipSource       = ethernetHeader + 12
	ipDestination  = ethernetHeader + 16
	arpSender      = ethernetHeader + 14
	shortestFrame  = ethernetHeader + 20
)

// Where the guard is attached.
const (
	ingressHandle = 0xffff << 16
	guardPriority = 1
)

// guard returns a classic BPF program for the frames that a container sends. It
// passes IPv4 and ARP from the container's own address, except to 127/8, and
// drops the rest. Replies to a client on 127.0.0.1 pass, because they are
// addressed to the host's end until netfilter translates them back.
func guard(container netip.Addr) []bpf.Instruction {
	const plainIPv4 = 0x45 // no options, so no source route
	own := binary.BigEndian.Uint32(container.AsSlice())
	return []bpf.Instruction{
		// A load past the end would return 0, which means "pass".
		bpf.LoadExtension{Num: bpf.ExtLen},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: shortestFrame, SkipTrue: 12},

		bpf.LoadAbsolute{Off: etherType, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.ETH_P_ARP, SkipTrue: 2},
		bpf.LoadAbsolute{Off: arpSender, Size: 4},
		bpf.Jump{Skip: 6},

		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.ETH_P_IP, SkipTrue: 7},
		bpf.LoadAbsolute{Off: ipVersion, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: plainIPv4, SkipTrue: 5},
		bpf.LoadAbsolute{Off: ipDestination, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 127, SkipTrue: 3},
		bpf.LoadAbsolute{Off: ipSource, Size: 4},

		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: own, SkipTrue: 1},
		bpf.RetConstant{Val: uint32(netlink.TC_ACT_OK)},
		bpf.RetConstant{Val: uint32(netlink.TC_ACT_SHOT)},
	}
}

// attachGuard runs the guard on all that arrives at the host's end. It belongs
// to the interface, not to netfilter, so flushing the firewall leaves it be.
func attachGuard(h *netlink.Handle, index int, container netip.Addr) error {
	program, err := bpf.Assemble(guard(container))
	if err != nil {
		return fmt.Errorf("assemble the guard: %w", err)
	}
	ops, err := binary.Append(nil, binary.NativeEndian, program)
	if err != nil {
		return fmt.Errorf("encode the guard: %w", err)
	}

	ingress := netlink.QdiscAttrs{LinkIndex: index, Handle: ingressHandle, Parent: netlink.HANDLE_INGRESS}
	if err := h.QdiscAdd(&netlink.Ingress{QdiscAttrs: ingress}); err != nil {
		return fmt.Errorf("add an ingress qdisc (module sch_ingress): %w", err)
	}

	// The library attaches only extended BPF.
	everyProtocol := binary.NativeEndian.Uint16(nl.BEUint16Attr(unix.ETH_P_ALL))
	where := nl.TcMsg{Ifindex: int32(index), Parent: ingress.Handle, Info: netlink.MakeHandle(guardPriority, everyProtocol)}
	err = addTrafficControl(unix.RTM_NEWTFILTER, where, "bpf",
		nl.NewRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(uint16(len(program)))),
		nl.NewRtAttr(nl.TCA_BPF_OPS, ops),
		nl.NewRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT)),
	)
	if err != nil {
		return fmt.Errorf("attach the guard (module cls_bpf): %w", err)
	}
	return nil
}

// addTrafficControl makes or replaces a qdisc or a filter in the thread's
// network namespace.
func addTrafficControl(request int, where nl.TcMsg, kind string, options ...*nl.RtAttr) error {
	nested := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	for _, option := range options {
		nested.AddChild(option)
	}
	req := nl.NewNetlinkRequest(request, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	req.AddData(&where)
	req.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated(kind)))
	req.AddData(nested)
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
