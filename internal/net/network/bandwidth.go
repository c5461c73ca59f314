package network

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A shaper queues a tenth of a second of traffic, within these bounds. The
// least holds the largest packets that TCP hands down; the most caps the memory
// that a container can tie up on the host.
const (
	leastQueue = 96 << 10
	mostQueue  = 8 << 20
)

// SetBandwidth shapes each direction to rate bytes per second, with bursts of
// burst bytes. A rate of 0 lifts the limit. netns is the container's network
// namespace, or nil if its init is dead and there is nothing left to shape.
func (l Link) SetBandwidth(netns *os.File, rate, burst uint64) error {
	// A qdisc shapes what leaves an interface, so each end takes one direction.
	// Nothing in the container has the capability to change its end.
	err := withHandle(func(h *netlink.Handle) error { return shape(h, l.Name(), rate, burst) })
	if netns == nil && isGone(err) {
		return nil
	}
	if err == nil && netns != nil {
		err = inside(netns, func(h *netlink.Handle) error { return shape(h, l.peerName(), rate, burst) })
	}
	if err != nil {
		return fmt.Errorf("limit the bandwidth of %s: %w", l.Name(), err)
	}
	return nil
}

func shape(h *netlink.Handle, name string, rate, burst uint64) error {
	end, err := h.LinkByName(name)
	if err != nil {
		return err
	}
	root := netlink.QdiscAttrs{LinkIndex: end.Attrs().Index, Parent: netlink.HANDLE_ROOT}
	if rate == 0 {
		err := h.QdiscDel(&netlink.GenericQdisc{QdiscAttrs: root, QdiscType: "tbf"})
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
			return nil // the root qdisc is the default one
		}
		return err
	}

	// A frame that is larger than the bucket is never sent, and a bucket that
	// fills in under a millisecond overflows while the timer is late.
	frame := uint64(end.Attrs().MTU) + ethernetHeader
	bucket := min(max(burst, frame, rate/1000), math.MaxInt32)

	// The library gives the bucket as a time, which the kernel cuts off at 4 s.
	params := nl.TcTbfQopt{
		Rate:  nl.TcRateSpec{Rate: uint32(min(rate, math.MaxUint32)), Linklayer: nl.LINKLAYER_ETHERNET},
		Limit: uint32(min(max(rate/10, leastQueue), mostQueue)),
	}
	where := nl.TcMsg{Ifindex: int32(root.LinkIndex), Handle: netlink.MakeHandle(1, 0), Parent: root.Parent}
	return addTrafficControl(unix.RTM_NEWQDISC, where, "tbf",
		nl.NewRtAttr(nl.TCA_TBF_PARMS, params.Serialize()),
		nl.NewRtAttr(nl.TCA_TBF_RATE64, nl.Uint64Attr(rate)),
		nl.NewRtAttr(nl.TCA_TBF_BURST, nl.Uint32Attr(uint32(bucket))),
	)
}
