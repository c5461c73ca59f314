package names

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/miekg/dns"
)

// A directory knows the members of all groups.
type directory struct {
	mu      sync.RWMutex
	members map[memberName]map[netip.Addr]bool
	// reverse has the members by the name that a PTR query asks for.
	reverse map[string]*View
}

type memberName struct{ group, name string }

func newDirectory() *directory {
	return &directory{members: map[memberName]map[netip.Addr]bool{}, reverse: map[string]*View{}}
}

// replace takes old out and puts next in. Either may be nil.
func (d *directory) replace(old, next *View) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range old.memberNames() {
		if delete(d.members[key], old.Address); len(d.members[key]) == 0 {
			delete(d.members, key)
		}
		delete(d.reverse, reverseName(old.Address))
	}
	for _, key := range next.memberNames() {
		if d.members[key] == nil {
			d.members[key] = map[netip.Addr]bool{}
		}
		d.members[key][next.Address], d.reverse[reverseName(next.Address)] = true, next
	}
}

func (v *View) memberNames() (keys []memberName) {
	if v == nil {
		return nil
	}
	for _, group := range v.Groups {
		for _, name := range v.Names {
			keys = append(keys, memberName{group, name})
		}
	}
	return keys
}

func reverseName(address netip.Addr) string {
	name, _ := dns.ReverseAddr(address.String()) // it fails only on text that is no address
	return name
}

// addresses returns the members of any of the groups that have a name.
func (d *directory) addresses(groups []string, name string) []netip.Addr {
	d.mu.RLock()
	defer d.mu.RUnlock()
	found := map[netip.Addr]bool{}
	for _, group := range groups {
		maps.Copy(found, d.members[memberName{group, name}])
	}
	return slices.Collect(maps.Keys(found))
}

// nameAt returns the first name of the member that a PTR query asks for, or ""
// if it is in none of the groups.
func (d *directory) nameAt(groups []string, reverse string) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	member := d.reverse[reverse]
	if member == nil || !slices.ContainsFunc(member.Groups, func(group string) bool { return slices.Contains(groups, group) }) {
		return ""
	}
	return member.Names[0]
}
