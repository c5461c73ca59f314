package firewall

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// maxSetSize is above the size of any pool. It reserves no memory.
const maxSetSize = 1 << 30

// ipsets changes sets of single addresses. Each call can be repeated.
type ipsets struct{ *netlink.Handle }

func (k ipsets) create(name string, options netlink.IpsetCreateOptions) error {
	options.Replace = true
	if err := k.IpsetCreate(name, "hash:ip", options); err != nil {
		return fault.Advise(fmt.Errorf("make IP set %s: %w", name, err), "groups and names need the modules ip_set_hash_ip and xt_set")
	}
	return nil
}

func (k ipsets) add(name string, address netip.Addr, entry netlink.IPSetEntry) error {
	entry.IP, entry.Replace = address.AsSlice(), true
	if err := k.IpsetAdd(name, &entry); err != nil {
		return fmt.Errorf("add %s to IP set %s: %w", address, name, err)
	}
	return nil
}

func (k ipsets) remove(name string, address netip.Addr) error {
	if err := k.IpsetDel(name, &netlink.IPSetEntry{IP: address.AsSlice(), Replace: true}); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s from IP set %s: %w", address, name, err)
	}
	return nil
}

func addressOf(entry netlink.IPSetEntry) netip.Addr {
	address, _ := netip.AddrFromSlice(entry.IP.To4())
	return address
}

func (k ipsets) flush(name string) error {
	if err := k.IpsetFlush(name); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("flush IP set %s: %w", name, err)
	}
	return nil
}
