package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"

	"github.com/warden/warden/internal/iprange"
	"github.com/warden/warden/internal/kernel/idmap"
)

const (
	maxSubnets = 1 << 22 // a /8
	maxUsers   = 30_000
	blockSize  = idmap.BlockSize
	// idLimit keeps ids positive for programs that hold them in an int32.
	idLimit = 1 << 31
	// No distribution or systemd allocator uses the ids from freeIDs to freeIDsEnd.
	freeIDs, freeIDsEnd = 0x7000_0000, 0x7ffe_0000

	lastDefaultPort = 65000
	// fallbackPort starts the pool when the ephemeral range leaves no room above it.
	fallbackPort = 61000
)

// complete fills in and checks the values that depend on several keys.
func (r *reader) complete(ephemeral Range) {
	r.completeNetwork()
	r.completePorts(ephemeral)
	r.completeUsers()
	r.completeFleet()
	r.completeOwners()
}

func (r *reader) has(key string) bool { return r.lines[key] > 0 }

func (r *reader) failKey(key string, err error) { r.fail(r.lines[key], key, err) }

func (r *reader) completeNetwork() {
	network := &r.draft.Network
	if prefix := r.draft.poolNetwork; prefix.IsValid() {
		switch start, size := r.has("network.pool_start_address"), r.has("network.pool_size"); {
		case start && size:
			r.warn(r.lines["network.pool_network"], "network.pool_network is ignored, because pool_start_address and pool_size are set")
		case start || size:
			r.warn(r.lines["network.pool_network"], "network.pool_network is used; pool_start_address and pool_size count only together")
			fallthrough
		default:
			network.Start, network.Size = prefix.Addr(), 1<<(30-prefix.Bits())
		}
	}
	for _, reserved := range []string{"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3"} {
		if network.span().overlaps(spanOf(netip.MustParsePrefix(reserved))) {
			key := "network.pool_start_address"
			if !r.has(key) {
				key = "network.pool_network"
			}
			r.failKey(key, fmt.Errorf("the pool reaches into %s, want unicast addresses such as 10.254.0.0/20", reserved))
		}
	}
}

func (r *reader) completePorts(ephemeral Range) {
	port := &r.draft.Port
	if port.Start == 0 {
		if port.Start = ephemeral.Start + ephemeral.Size; port.Start > lastDefaultPort {
			port.Start = fallbackPort
		}
	}
	room := math.MaxUint16 + 1 - port.Start
	if port.Start <= lastDefaultPort {
		port.Size = cmp.Or(port.Size, lastDefaultPort+1-port.Start)
	}
	if port.Size = cmp.Or(port.Size, room); port.Size > room {
		r.failKey("port.pool_size", fmt.Errorf("got %d, want at most the %d ports from %d to 65535", port.Size, room, port.Start))
	}
}

func (r *reader) completeUsers() {
	user := &r.draft.User
	user.IDBlockStart = cmp.Or(user.IDBlockStart, min(freeIDs, freeIDsEnd-user.Size*blockSize))
	switch {
	case user.span().end > idLimit:
		r.failKey("user.pool_start_uid", fmt.Errorf("got %d, want at most %d so that the pool ends below 2^31", user.Start, idLimit-user.Size))
	case user.blocks().end > idLimit:
		r.failKey("user.id_block_start", fmt.Errorf("got %d, want at most %d so that %d blocks of 65536 ids end below 2^31",
			user.IDBlockStart, idLimit-user.Size*blockSize, user.Size))
	case user.blocks().overlaps(user.span()):
		r.failKey("user.pool_start_uid", fmt.Errorf("got uids %s, want them outside the id blocks %s (user.id_block_start)", user.span(), user.blocks()))
	}
}

// defaultReplaceAfter gives a restart of the server, or a quick reboot, time to end.
const defaultReplaceAfter = 60

func (r *reader) completeFleet() {
	fleet := &r.draft.fleet
	keys := []string{"fleet.etcd", "fleet.name", "fleet.listen", "fleet.tls_dir"}
	given := []bool{len(fleet.Etcd) > 0, fleet.Name != "", fleet.Listen != "", fleet.TLSDir != ""}
	if !cmp.Or(given...) {
		return
	}
	for i, key := range keys {
		if !given[i] {
			r.failKey(key, errors.New("missing; a member of a fleet needs etcd, name, listen and tls_dir"))
		}
	}
	fleet.ReplaceAfter = cmp.Or(fleet.ReplaceAfter, defaultReplaceAfter)
	r.draft.Fleet = fleet
}

// A span is the numbers from start up to, but without, end.
type span struct{ start, end uint64 }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

func (s span) String() string { return fmt.Sprintf("%d-%d", s.start, s.end-1) }

func spanFrom(start uint32, size uint64) span { return span{uint64(start), uint64(start) + size} }

// spanOf requires a masked IPv4 prefix.
func spanOf(prefix netip.Prefix) span {
	return spanFrom(iprange.Number(prefix.Addr()), 1<<(32-prefix.Bits()))
}

func (r Range) span() span { return spanFrom(r.Start, uint64(r.Size)) }

// Holds reports whether a host uid is one that containers are given.
func (u User) Holds(uid uint32) bool {
	return u.span().overlaps(spanFrom(uid, 1)) || u.blocks().overlaps(spanFrom(uid, 1))
}

func (u User) blocks() span { return spanFrom(u.IDBlockStart, uint64(u.Size)*blockSize) }

func (n Network) span() span {
	return spanFrom(iprange.Number(n.Start), 4*uint64(n.Size))
}
