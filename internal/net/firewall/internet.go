package firewall

import (
	"net/netip"
	"slices"

	"github.com/warden/warden/internal/iprange"
)

// notInternet are the ranges that a rule for the internet leaves shut.
var notInternet = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),      // this network
	netip.MustParsePrefix("10.0.0.0/8"),     // private
	netip.MustParsePrefix("100.64.0.0/10"),  // shared
	netip.MustParsePrefix("127.0.0.0/8"),    // loopback
	netip.MustParsePrefix("169.254.0.0/16"), // link-local
	netip.MustParsePrefix("172.16.0.0/12"),  // private
	netip.MustParsePrefix("192.168.0.0/16"), // private
	netip.MustParsePrefix("224.0.0.0/4"),    // multicast
}

// NotInternet returns the ranges that a rule for the internet leaves shut on any host.
func NotInternet() []netip.Prefix { return slices.Clone(notInternet) }

// OnInternet reports whether a rule for the internet opens a, provided that a
// is neither the host's nor in the pool.
func OnInternet(a netip.Addr) bool {
	return a.Is4() && !slices.ContainsFunc(notInternet, func(p netip.Prefix) bool { return p.Contains(a) })
}

// internetLines is the chain that all rules for the internet jump to. A packet
// for the host's own address is forwarded only if something redirected it.
func internetLines(pool iprange.Range) []string {
	lines := []string{
		toContainer + "-j RETURN",
		"-m iprange --dst-range " + pool.String() + " -j RETURN",
		redirected + "-j RETURN",
	}
	for _, prefix := range notInternet {
		lines = append(lines, "-d "+prefix.String()+" -j RETURN")
	}
	return append(lines, "-j ACCEPT")
}
