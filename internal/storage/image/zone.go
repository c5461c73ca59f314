package image

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	refname "github.com/google/go-containerregistry/pkg/name"
)

// A zone says how far inside the host's network an address is. A registry may
// send the server for tokens and blobs to its own zone or further out.
type zone int

const (
	public zone = iota
	private
	loopback
	// linkLocal is where clouds serve a machine's secrets.
	linkLocal
)

// zoneOf returns the outermost zone of a host's addresses.
func zoneOf(ctx context.Context, host string) zone {
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if len(addresses) == 0 {
		return public // A proxy may know the name.
	}
	var zones []zone
	for _, address := range addresses {
		zones = append(zones, zoneOfAddress(address))
	}
	return slices.Min(zones)
}

func zoneOfAddress(address netip.Addr) zone {
	switch address = address.Unmap(); {
	case address.IsLinkLocalUnicast():
		return linkLocal
	case address.IsLoopback(), address.IsUnspecified():
		return loopback
	case address.IsPrivate():
		return private
	default:
		return public
	}
}

// mayReferTo judges addresses alone, as the library does for a token server. A
// name could resolve to something else by the time that it is dialled.
func (z zone) mayReferTo(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		// No name ends in a number, but C's resolver reads 127.1 as an address.
		last := host[strings.LastIndex(host, ".")+1:]
		return strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(strings.ToLower(last), "0x")
	}
	return zoneOfAddress(address) <= min(z, loopback)
}

// checkReferral refuses an address that a registry in the zone own may not send the server to.
func checkReferral(reg refname.Registry, own zone, to *url.URL) error {
	if to.Host != reg.RegistryStr() && !own.mayReferTo(to.Hostname()) {
		return denied.Errorf("the registry may not refer to the internal address %.100q", to.Hostname())
	}
	return nil
}
