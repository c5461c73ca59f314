package firewall

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
)

func number(a netip.Addr) uint32 {
	b := a.As4()
	return binary.BigEndian.Uint32(b[:])
}

func address(n uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], n)
	return netip.AddrFrom4(b)
}

// bounds returns the first and last address of an IPv4 block.
func bounds(p netip.Prefix) (first, last netip.Addr) {
	first = p.Masked().Addr()
	return first, address(number(first) | math.MaxUint32>>p.Bits())
}

// block is the inverse of bounds. It reports false if the range is no block.
func block(first, last netip.Addr) (netip.Prefix, bool) {
	p := netip.PrefixFrom(first, bits.LeadingZeros32(number(first)^number(last)))
	begin, end := bounds(p)
	return p, begin == first && end == last
}

func between(a, first, last netip.Addr) bool { return !a.Less(first) && !last.Less(a) }
