package config

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/moby/sys/user"
	"github.com/vishvananda/netlink"
)

// host is what the machine already uses of the things that the pools hand out.
type host struct {
	ephemeral Range
	ids       []idClaim
	routes    []route
}

type idClaim struct {
	span
	owner string // such as `user "app" in /etc/passwd`
}

type route struct {
	to     netip.Prefix
	device string
}

// Overlaps describes each pool that collides with something the host already
// uses. What cannot be read of the host is taken to be free.
func (c *Config) Overlaps() []string {
	return c.overlaps(host{ephemeralPorts(), claimedIDs("/etc"), foreignRoutes()})
}

func (c *Config) overlaps(h host) []string {
	var found []string
	if c.Port.span().overlaps(h.ephemeral.span()) {
		found = append(found, fmt.Sprintf("the port pool %s overlaps the kernel's ephemeral ports %s; move port.pool_start_port or narrow net.ipv4.ip_local_port_range",
			c.Port.span(), h.ephemeral.span()))
	}
	for _, pool := range []struct {
		span
		name, key string
	}{{c.User.span(), "the uid pool", "user.pool_start_uid"}, {c.User.blocks(), "the range of id blocks", "user.id_block_start"}} {
		var owners []string
		for _, claim := range h.ids {
			if pool.overlaps(claim.span) {
				owners = append(owners, claim.owner)
			}
		}
		if len(owners) > 0 {
			found = append(found, fmt.Sprintf("%s %s overlaps %s; move %s", pool.name, pool.span, firstFew(owners), pool.key))
		}
	}
	var routes []string
	for _, r := range h.routes {
		if c.Network.span().overlaps(spanOf(r.to)) {
			routes = append(routes, fmt.Sprintf("the route to %s on %s", r.to, r.device))
		}
	}
	if len(routes) > 0 {
		found = append(found, fmt.Sprintf("the network pool from %s overlaps %s; move network.pool_network", c.Network.Start, firstFew(routes)))
	}
	return found
}

func firstFew(list []string) string {
	const few = 3
	if len(list) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(list[:few], ", "), len(list)-few)
	}
	return strings.Join(list, ", ")
}

func ephemeralPorts() Range {
	var low, high uint32
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &low, &high); err != nil {
		low, high = 32768, 60999 // the kernel's default
	}
	return Range{low, high - low + 1}
}

func claimedIDs(etc string) []idClaim {
	var claims []idClaim
	claim := func(start, count int64, what, name, file string) {
		claims = append(claims, idClaim{span{uint64(start), uint64(start + count)}, fmt.Sprintf("%s %q in %s/%s", what, name, etc, file)})
	}
	users, _ := user.ParsePasswdFile(etc + "/passwd")
	for _, u := range users {
		claim(int64(u.Uid), 1, "user", u.Name, "passwd")
	}
	groups, _ := user.ParseGroupFile(etc + "/group")
	for _, g := range groups {
		claim(int64(g.Gid), 1, "group", g.Name, "group")
	}
	for _, file := range []string{"subuid", "subgid"} {
		ranges, _ := user.ParseSubIDFile(etc + "/" + file)
		for _, r := range ranges {
			claim(r.SubID, r.Count, "the ids of", r.Name, file)
		}
	}
	return claims
}

// foreignRoutes leaves out containers' own routes, and default routes along
// with the pair of /1 that a VPN puts in their place.
func foreignRoutes() []route {
	links, _ := netlink.LinkList()
	devices := map[int]string{0: "no device"}
	for _, link := range links {
		devices[link.Attrs().Index] = link.Attrs().Name
	}
	var routes []route
	all, _ := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, r := range all {
		to, err := netip.ParsePrefix(r.Dst.String())
		if device := devices[r.LinkIndex]; err == nil && to.Addr().Is4() && to.Bits() > 1 && !strings.HasPrefix(device, "w-") {
			routes = append(routes, route{to, device})
		}
	}
	return routes
}
