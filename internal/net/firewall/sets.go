package firewall

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// setPrefix begins the name of each of our IP sets, which has at most 31 bytes.
const setPrefix = chainPrefix

func digest(text string, length int) string {
	sum := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.HexEncoding.EncodeToString(sum[:])[:length])
}

// sets keeps the kernel's IP sets, with which one rule covers any number of
// addresses. A set is made before a rule names it, and destroyed some time after
// the last one did. All but hostsOf belongs to the writer.
type sets struct {
	kernel ipsets
	// members has the addresses in each shared set, and joined the sets of each container.
	members map[string]map[netip.Addr]bool
	joined  map[string][]string
	unused  map[string]bool

	mu    sync.Mutex // guards hosts against other readers
	hosts map[string]*hostSets
}

// openSets keeps a socket open, as [conntrack] does.
func openSets() (*sets, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
	return &sets{
		kernel: ipsets{handle}, members: map[string]map[netip.Addr]bool{}, joined: map[string][]string{},
		unused: map[string]bool{}, hosts: map[string]*hostSets{},
	}, err
}

// set gives a container the sets that its policy needs, and takes it out of all others.
func (s *sets) set(p Policy) error {
	wanted := p.sharedSets()
	for _, name := range without(wanted, s.joined[p.ID]) {
		if s.members[name] == nil {
			if err := s.kernel.create(name, netlink.IpsetCreateOptions{MaxElements: maxSetSize}); err != nil {
				return err
			}
			s.members[name] = map[netip.Addr]bool{}
			delete(s.unused, name)
		}
		s.members[name][p.entryIn(name)], s.joined[p.ID] = true, append(s.joined[p.ID], name)
		if err := s.kernel.add(name, p.entryIn(name), netlink.IPSetEntry{}); err != nil {
			return err
		}
	}
	for _, name := range without(s.joined[p.ID], wanted) {
		if err := s.kernel.remove(name, p.entryIn(name)); err != nil {
			return err
		}
		s.joined[p.ID] = without(s.joined[p.ID], []string{name})
		if delete(s.members[name], p.entryIn(name)); len(s.members[name]) == 0 {
			delete(s.members, name)
			s.unused[name] = true
		}
	}
	if len(wanted) == 0 {
		delete(s.joined, p.ID)
	}
	return s.setHosts(p)
}

// start makes the sets those of the known containers, and keeps the addresses that
// the last server opened for their names.
func (s *sets) start(policies map[string]Policy) error {
	// A kernel that has no IP sets fails here, and again below if any is needed.
	found, _ := s.kernel.IpsetListAll()
	entries := map[string][]netlink.IPSetEntry{}
	for _, part := range found {
		if strings.HasPrefix(part.SetName, setPrefix) {
			entries[part.SetName], s.unused[part.SetName] = append(entries[part.SetName], part.Entries...), true
		}
	}
	var err error
	for _, p := range policies {
		err = errors.Join(err, s.set(p))
	}
	maps.DeleteFunc(s.unused, func(name string, _ bool) bool { return s.members[name] != nil })
	for _, h := range s.hosts {
		err = errors.Join(err, h.adopt(entries, time.Now()))
	}
	for name, held := range entries {
		for _, entry := range held {
			address := addressOf(entry)
			if members, shared := s.members[name]; s.unused[name] || shared && !members[address] {
				err = errors.Join(err, s.kernel.remove(name, address))
			}
		}
	}
	return err
}

// restore makes the sets again. Whoever flushed the rules may have destroyed them too.
func (s *sets) restore() (err error) {
	for name, members := range s.members {
		err = errors.Join(err, s.kernel.create(name, netlink.IpsetCreateOptions{MaxElements: maxSetSize}))
		for address := range members {
			err = errors.Join(err, s.kernel.add(name, address, netlink.IPSetEntry{}))
		}
	}
	for _, h := range s.hosts {
		err = errors.Join(err, h.restore())
	}
	return err
}

// sweep destroys the unused sets. The kernel refuses until it has freed their rules.
func (s *sets) sweep() (err error) {
	for name := range s.unused {
		if refusal := s.kernel.IpsetDestroy(name); refusal == nil || errors.Is(refusal, unix.ENOENT) {
			delete(s.unused, name)
		} else {
			err = fmt.Errorf("destroy IP set %s: %w", name, refusal)
		}
	}
	return err
}

// clear destroys the unused sets, once all rules are deleted.
func (s *sets) clear() error {
	for deadline := time.Now().Add(defaultTimeout); ; time.Sleep(10 * time.Millisecond) {
		if err := s.sweep(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// prepareSets changes the sets ahead of the rules that name them, and returns the
// changes for which that worked.
func (k *kernel) prepareSets(changes []*change) (prepared []*change) {
	for _, c := range changes {
		if c.err = k.sets.set(c.policy); c.err == nil {
			prepared = append(prepared, c)
		}
	}
	return prepared
}

// settleSets makes a container's sets those of the plan, after a change that failed or a removal.
func (k *kernel) settleSets(c *change) {
	planned := k.plan.policies[c.policy.ID]
	planned.ID, planned.Address = c.policy.ID, c.policy.Address
	if err := k.sets.set(planned); err != nil {
		c.err = errors.Join(c.err, err)
	}
}
