// Package names answers the DNS queries of containers that are in a group, or
// that have a rule for the internet or for a host name.
//
// The answers come from the resolver, an unprivileged process that outlives the
// server. A [Service] is the server's handle on it. Each server replaces the
// resolver that it finds, so the two are always of one release.
package names

import (
	"net/netip"
	"time"
)

// A View is what one container can resolve, and what it is called.
type View struct {
	ID string
	// Device is the host's end of the container's link. The resolver listens on it
	// at Listen, for queries from Address.
	Device  string
	Listen  netip.AddrPort
	Address netip.Addr

	// Names are what the other members of Groups know the container by.
	Groups, Names []string
	// Hosts are the patterns whose addresses are opened to the container.
	Hosts []string
	// ResolvesAll sends upstream the names that are not among Hosts too.
	ResolvesAll bool
}

// An Answer is what a container is about to be told of a name among its Hosts.
type Answer struct {
	ID, Name  string
	Addresses []netip.Addr
	// TTL is how long the container may go on using them.
	TTL time.Duration
}
