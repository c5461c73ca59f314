package iprange

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/warden/warden/internal/fault"
)

const (
	// maxRanges bounds what one text can stand for.
	maxRanges     = 256
	lookupTimeout = 5 * time.Second
)

var (
	invalid = fault.Invalid.Of(fault.Network)

	errSyntax = invalid.New("is not an IPv4 address, block or range",
		"write it as 192.0.2.7, 192.0.2.0/24, 192.0.2.0/255.255.255.0 or 192.0.2.7-192.0.2.9")
	errTooMany = fault.Advise(invalid.Errorf("stands for more than %d separate blocks", maxRanges),
		"a netmask has its ones first, as 255.255.255.0 has; split a long list")

	// The last label begins with a letter, so a mistyped address is never looked up.
	// hostName is compiled late, since each start of a container runs the initializers.
	hostName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:[\w-]{1,63}\.)*[a-zA-Z][\w-]{0,62}\.?$`)
	})
)

// A Resolver returns the IPv4 addresses of a host name. The text of its error
// continues a sentence that begins with the name.
type Resolver func(name string) ([]netip.Addr, error)

// SystemResolver returns the host's resolver, with one deadline for all its lookups.
func SystemResolver() Resolver {
	deadline := time.Now().Add(lookupTimeout)
	return func(name string) ([]netip.Addr, error) {
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", name)
		if err == nil {
			return addresses, nil
		}
		kind := fault.Invalid
		if cause, ok := errors.AsType[*net.DNSError](err); ok && cause.Temporary() {
			kind = fault.Unavailable
		}
		return nil, fault.Advise(kind.Of(fault.Network).Errorf("is not an IPv4 address and does not resolve to one: %w", err),
			fault.Advice(errSyntax))
	}
}

// IgnoreNames is a Resolver for which a name stands for no address.
func IgnoreNames(string) ([]netip.Addr, error) { return nil, nil }

// Parse reads a list, separated by commas, of ranges (first-last) and of
// addresses or host names, each with an optional /length or /netmask. The text
// of an error continues a sentence that begins with the text that was read.
func Parse(text string, resolve Resolver) ([]Range, error) {
	if strings.Count(text, ",") >= maxRanges {
		return nil, errTooMany
	}
	var all []Range
	for item := range strings.SplitSeq(text, ",") {
		ranges, err := parseItem(strings.TrimSpace(item), resolve)
		if err != nil {
			return nil, err
		}
		for _, r := range ranges {
			if !slices.Contains(all, r) {
				all = append(all, r)
			}
			if len(all) > maxRanges {
				return nil, errTooMany
			}
		}
	}
	return all, nil
}

func parseItem(item string, resolve Resolver) ([]Range, error) {
	from, to, _ := strings.Cut(item, "-")
	first, firstOK := parseAddress(strings.TrimSpace(from))
	last, lastOK := parseAddress(strings.TrimSpace(to))
	if firstOK && lastOK {
		if last.Less(first) {
			return nil, invalid.Errorf("ends before it begins")
		}
		return []Range{{first, last}}, nil
	}

	host, suffix, hasMask := strings.Cut(item, "/")
	if !hasMask {
		suffix = "32"
	}
	mask, ok := parseMask(suffix)
	if !ok {
		return nil, errSyntax
	}
	if address, ok := parseAddress(host); ok {
		return masked(address, mask)
	}
	if len(host) > 254 || !hostName().MatchString(host) {
		return nil, errSyntax
	}
	if mask == 0 { // as in any/0
		return masked(netip.IPv4Unspecified(), mask)
	}
	addresses, err := resolve(host)
	if err != nil {
		return nil, err
	}
	var all []Range
	for _, address := range addresses {
		ranges, err := masked(address, mask)
		if err != nil {
			return nil, err
		}
		all = append(all, ranges...)
	}
	return all, nil
}

// ParseNumber reads a number as iptables does: a leading 0 makes it octal and
// 0x hexadecimal. It reports false if the number needs more than size bits.
func ParseNumber(text string, size int) (uint32, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 0, size)
	return uint32(n), err == nil && !strings.ContainsAny(text, "_oO") && !strings.HasPrefix(strings.ToLower(text), "0b")
}

// parseAddress fills missing bytes with zeros, so that 10/8 is 10.0.0.0/8. A last
// number that is too large for a byte fills all that are left, as in inet_aton(3).
func parseAddress(text string) (netip.Addr, bool) {
	parts := strings.SplitN(text, ".", 4)
	var address uint32
	for i, part := range parts {
		if n, ok := ParseNumber(part, 8); ok {
			address |= n << (24 - 8*i)
		} else if n, ok := ParseNumber(part, 32-8*i); ok && i == len(parts)-1 {
			address |= n
		} else {
			return netip.Addr{}, false
		}
	}
	return Address(address), true
}

func parseMask(text string) (uint32, bool) {
	if mask, ok := parseAddress(text); ok && strings.Count(text, ".") == 3 {
		return Number(mask), true
	}
	length, ok := ParseNumber(text, 8)
	return ^(uint32(math.MaxUint32) >> length), ok && length <= 32
}

// masked returns the addresses that equal a under a mask. They are one block
// unless the mask has zeros between its ones.
func masked(a netip.Addr, mask uint32) ([]Range, error) {
	hostBits := uint32(uint64(1)<<bits.TrailingZeros32(mask) - 1)
	gaps := ^mask &^ hostBits
	if uint64(1)<<bits.OnesCount32(gaps) > maxRanges {
		return nil, errTooMany
	}
	var ranges []Range
	// This counts through the values of the bits in gaps.
	for fill := uint32(0); ; fill = (fill - gaps) & gaps {
		first := Number(a)&mask | fill
		ranges = append(ranges, Range{Address(first), Address(first | hostBits)})
		if fill == gaps {
			return ranges, nil
		}
	}
}
