package network

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
)

// linksPerCheck keeps the check of a full host cheap. What changes one link
// usually changes them all, as a write to ip_forward does.
const linksPerCheck = 32

// Forwarding lets packets pass between containers and the host's interfaces
// without making the host a router.
//
// It never writes net.ipv4.ip_forward, so that sysctl still says what the rest
// of the host wants. While it is 0, Forwarding turns on each interface's own
// switch, behind routing rules that let it forward only to containers. Those
// rules are also the record of which switches are ours. Once something sets it
// to 1, as Docker does when it starts, the rules are removed.
//
// Its methods must not be called concurrently.
type Forwarding struct {
	containers []netip.Prefix
	log        *slog.Logger

	// confined holds the indexes of the interfaces whose switch is ours, so that
	// they stay confined when they are renamed or their rules are deleted.
	confined map[int]bool
	// hostRoutes is whether ip_forward was on at the last check, and unreachable
	// the interfaces that did not forward all the same.
	hostRoutes  bool
	unreachable []string
}

// NewForwarding returns the Forwarding for containers at the given addresses.
func NewForwarding(containers []netip.Prefix, log *slog.Logger) *Forwarding {
	return &Forwarding{containers: containers, log: log}
}

// Ensure turns forwarding on wherever containers need it, and logs what it
// changes. Call it regularly: interfaces come, and sysctls get reset.
func (f *Forwarding) Ensure() error {
	links, others, err := devices()
	if err == nil {
		err = withHandle(func(h *netlink.Handle) error { return errors.Join(f.ensureHost(h, others), f.ensureLinks(h, links)) })
	}
	if err != nil {
		return fault.Advise(fmt.Errorf("turn forwarding on: %w", err), "run wardend as root, with /proc/sys writable")
	}
	return nil
}

func (f *Forwarding) ensureHost(h *netlink.Handle, devices []string) error {
	off, err := isOff("ipv4/ip_forward")
	if err != nil {
		return err
	}
	rules, err := listRoutingRules(h)
	if err != nil {
		return err
	}
	if off {
		err = f.confineAndEnable(h, rules, devices)
	} else {
		err = f.leaveToHost(h, rules, devices)
	}
	f.hostRoutes = !off
	return err
}

func (f *Forwarding) confineAndEnable(h *netlink.Handle, rules routingRules, devices []string) error {
	confined := map[int]bool{}
	var names, enable, turnedOff []string
	for _, name := range devices {
		link, err := h.LinkByName(name)
		if isGone(err) {
			continue
		} else if err != nil {
			return err
		}
		off, err := isOff(deviceSysctl(name, "forwarding"))
		if err != nil {
			return err
		}
		ours := f.confined[link.Attrs().Index] || rules.confines(name)
		switch {
		case link.Attrs().MasterIndex != 0 || link.Type() == "vrf":
			// The port of a bridge or bond routes nothing itself, and a VRF has
			// no route to containers.
			if ours {
				if err := unlessGone(setSysctl(deviceSysctl(name, "forwarding"), "0")); err != nil {
					return err
				}
			}
		case ours || off:
			confined[link.Attrs().Index], names = true, append(names, name)
			if off {
				enable = append(enable, name)
			}
			if off && (ours || f.hostRoutes) {
				turnedOff = append(turnedOff, name)
			}
		}
	}
	f.confined = confined
	if changed, err := rules.confine(h, names, f.containers); err != nil {
		return err
	} else if changed {
		f.log.Info("ip_forward is off, so these interfaces forward only to containers", "interfaces", names)
	}
	for _, name := range enable {
		if err := unlessGone(setSysctl(deviceSysctl(name, "forwarding"), "1")); err != nil {
			return err
		}
	}
	if len(turnedOff) > 0 {
		f.log.Warn("forwarding had been turned off and is restored for containers", "interfaces", turnedOff)
	}
	return nil
}

// leaveToHost removes our rules from a host that is meant to be a router.
func (f *Forwarding) leaveToHost(h *netlink.Handle, rules routingRules, devices []string) error {
	f.confined = nil
	changed, err := rules.confine(h, nil, nil)
	if changed && err == nil {
		f.log.Info("ip_forward was turned on, so forwarding is no longer limited to containers")
	}
	unreachable := slices.DeleteFunc(devices, func(name string) bool {
		off, _ := isOff(deviceSysctl(name, "forwarding"))
		return !off
	})
	if len(unreachable) > 0 && !slices.Equal(unreachable, f.unreachable) {
		f.log.Warn("containers cannot use these interfaces: ip_forward is on, but their own forwarding is off", "interfaces", unreachable)
	}
	f.unreachable = unreachable
	return err
}

// ensureLinks checks a sample of the links, and all of them if one is wrong.
func (f *Forwarding) ensureLinks(h *netlink.Handle, links []string) error {
	rand.Shuffle(len(links), func(i, j int) { links[i], links[j] = links[j], links[i] })
	restored := map[string]int{}
	for i, name := range links {
		if i == linksPerCheck && len(restored) == 0 {
			break
		}
		for _, sysctl := range linkSwitches {
			if changed, err := restoreSwitch(h, name, sysctl); unlessGone(err) != nil {
				return err
			} else if changed {
				restored[sysctl]++
			}
		}
	}
	for sysctl, count := range restored {
		f.log.Warn("a sysctl of containers' links had been turned off and is restored", "sysctl", sysctl, "links", count)
	}
	return nil
}

func restoreSwitch(h *netlink.Handle, device, name string) (changed bool, err error) {
	sysctl := deviceSysctl(device, name)
	if off, err := isOff(sysctl); !off {
		return false, err
	}
	// A link that is down is being made, and may lack its guard, or is being removed.
	if link, err := h.LinkByName(device); err != nil || link.Attrs().Flags&net.FlagUp == 0 {
		return false, err
	}
	if off, err := isOff(sysctl); !off { // it was finished meanwhile
		return false, err
	}
	err = setSysctl(sysctl, "1")
	return err == nil, err
}

// Disable undoes what Ensure did to the host's interfaces, in this process or
// an earlier one.
func (f *Forwarding) Disable() error {
	return withHandle(func(h *netlink.Handle) error {
		rules, err := listRoutingRules(h)
		if err != nil {
			return err
		}
		off, err := isOff("ipv4/ip_forward")
		for _, r := range rules.ours {
			if off && r.table == unix.RT_TABLE_LOCAL {
				err = errors.Join(err, unlessGone(setSysctl(deviceSysctl(r.device, "forwarding"), "0")))
			}
		}
		if err == nil {
			_, err = rules.confine(h, nil, nil)
		}
		return err
	})
}
