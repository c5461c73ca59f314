package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/net/hostname"
)

const (
	// maxHostSets bounds the kinds of traffic among one container's rules by name.
	maxHostSets = 64
	// maxAnswer bounds the addresses that one answer opens.
	maxAnswer = 256
)

// parseHost checks the name of a rule and returns its canonical form.
func parseHost(text string) (string, error) {
	pattern, err := hostname.ParsePattern(strings.TrimSpace(text))
	if err != nil {
		return "", fault.Invalid.Of(fault.Network).Errorf("host %.64q %w", text, err)
	}
	return pattern, nil
}

// hostSet names the set that holds the addresses of a container's names with r's
// protocol and ports.
func (r Rule) hostSet(chainName string) string { return chainName + "-" + digest(r.match(), 10) }

// hostLines is [Rule.lines] for a rule with a Host.
func (r Rule) hostLines(chainName string) []string {
	inSet := fmt.Sprintf("-m set --match-set %s dst ", r.hostSet(chainName))
	return r.linesMatching(func(r Rule) string { return r.match() + inSet }, chainName)
}

// Open lets a container reach the addresses that it is about to be told for a name,
// as far as its rules name it and a rule for the internet would open them. It may
// use them for ttl. Calls may overlap with all others.
func (f *Firewall) Open(id, name string, addresses []netip.Addr, ttl time.Duration) error {
	h := f.kernel.sets.hostsOf(id)
	if h == nil {
		return nil
	}
	// The host's own addresses need no check, since they are not forwarded to.
	public := slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return !OnInternet(a) || f.pool.Contains(a) })
	return h.open(name, public[:min(len(public), maxAnswer)], ttl, time.Now())
}

// opensByName reports whether one of p's names allows f.
func (a audit) opensByName(p Policy, f flow) bool {
	if !slices.ContainsFunc(p.Egress, func(r Rule) bool { return r.Host != "" }) {
		return false
	}
	h := a.hostsOf(p.ID)
	return h != nil && h.allowed(f)
}

func (s *sets) hostsOf(id string) *hostSets {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosts[id]
}

// setHosts is the part of [sets.set] for rules by name.
func (s *sets) setHosts(p Policy) error {
	setOf, traffic, patterns := map[Rule]string{}, map[string]Rule{}, map[string][]string{}
	for _, r := range p.Egress {
		if r.Host == "" {
			continue
		}
		kind := r.traffic()
		set, known := setOf[kind]
		if !known {
			set = kind.hostSet(containerChain(p.ID).name)
			setOf[kind], traffic[set] = set, kind
		}
		patterns[r.Host] = append(patterns[r.Host], set)
	}
	h := s.hosts[p.ID]
	switch {
	case len(traffic) > maxHostSets:
		return fault.Exhausted.Of(fault.Container).Errorf(
			"too many protocols and ports in rules by name: a container can have %d different ones", maxHostSets)
	case h == nil && len(traffic) == 0:
		return nil
	case h == nil:
		h = newHostSets(s.kernel)
	}
	for name := range h.traffic {
		s.unused[name] = true
	}
	for name := range traffic {
		s.unused[name] = true // in case only some can be made
	}
	err := h.setRules(traffic, patterns)
	for name := range h.traffic {
		delete(s.unused, name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosts[p.ID] = h; len(h.traffic) == 0 {
		delete(s.hosts, p.ID)
	}
	return err
}

// close waits for the openings under way, and refuses later ones.
func (s *sets) close() {
	for _, h := range s.hosts {
		h.mu.Lock()
		h.closed = true
		h.mu.Unlock()
	}
	s.kernel.Close()
}
