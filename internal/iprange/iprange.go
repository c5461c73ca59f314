// Package iprange holds ranges of IPv4 addresses, and reads them in every
// spelling that iptables takes.
package iprange

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
)

// A Range is the IPv4 addresses from First to Last, inclusive.
type Range struct{ First, Last netip.Addr }

// Number returns an IPv4 address as an integer.
func Number(a netip.Addr) uint32 {
	b := a.As4()
	return binary.BigEndian.Uint32(b[:])
}

// Address is the inverse of [Number].
func Address(n uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], n)
	return netip.AddrFrom4(b)
}

// Of returns the addresses of an IPv4 prefix.
func Of(p netip.Prefix) Range {
	first := p.Masked().Addr()
	return Range{first, Address(Number(first) | math.MaxUint32>>p.Bits())}
}

// Contains reports whether a is in r.
func (r Range) Contains(a netip.Addr) bool { return !a.Less(r.First) && !r.Last.Less(a) }

// Overlaps reports whether an address is in both ranges.
func (r Range) Overlaps(other Range) bool { return r.Contains(other.First) || other.Contains(r.First) }

// Prefix is the inverse of [Of]. It reports false if r is not exactly a prefix.
func (r Range) Prefix() (netip.Prefix, bool) {
	p := netip.PrefixFrom(r.First, bits.LeadingZeros32(Number(r.First)^Number(r.Last)))
	return p, Of(p) == r
}

// Prefixes returns the fewest prefixes that make up r, in ascending order.
func (r Range) Prefixes() []netip.Prefix {
	p, exact := r.Prefix()
	if exact {
		return []netip.Prefix{p}
	}
	middle := Of(netip.PrefixFrom(r.First, p.Bits()+1)).Last
	return append(Range{r.First, middle}.Prefixes(), Range{middle.Next(), r.Last}.Prefixes()...)
}

// String spells r as iptables' iprange match does.
func (r Range) String() string { return r.First.String() + "-" + r.Last.String() }

// Short spells r as an address if it can, else as a prefix, else as a range.
func (r Range) Short() string {
	switch p, exact := r.Prefix(); {
	case r.First == r.Last:
		return r.First.String()
	case exact:
		return p.String()
	default:
		return r.String()
	}
}
