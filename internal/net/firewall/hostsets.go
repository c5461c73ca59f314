package firewall

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warden/warden/internal/net/hostname"
)

const (
	// openFor is how long an address stays open if its name is not looked up again.
	// It outlasts an outage of the server, and most programs that ignore TTLs.
	openFor = 24 * time.Hour
	// closeGrace is how long past its TTL an address stays open that its name has lost.
	closeGrace = 30 * time.Second
	// longestTTL is the most that the resolver gives.
	longestTTL = 5 * time.Minute
	// maxOpenings bounds one container's pairs of a name and an address.
	maxOpenings = 8192
)

// hostSets are the addresses that one container's names have opened, in a set for
// each kind of traffic. The kernel closes each at its time, and keeps its name as a
// comment for the next server.
type hostSets struct {
	kernel ipsets

	mu sync.Mutex // guards the fields below, of which only the writer sets the first two
	// traffic has what each set opens, and patterns the sets that each rule's Host fills.
	traffic  map[string]Rule
	patterns map[string][]string
	// closes says until when each name opens an address. A time that is past is
	// kept, since it accounts for the connections that were made before.
	closes   map[netip.Addr]map[string]time.Time
	openings int
	answers  map[string]answer
	// adopted is set from a restart to the next change of rules. Meanwhile there
	// may be connections to addresses that closed before the restart.
	adopted bool
	closed  bool
}

// An answer is the latest that the container got for a name.
type answer struct {
	addresses []netip.Addr
	expires   time.Time
}

func newHostSets(kernel ipsets) *hostSets {
	return &hostSets{kernel: kernel, closes: map[netip.Addr]map[string]time.Time{}, answers: map[string]answer{}}
}

// setsOf returns the sets that a name's addresses belong in.
func (h *hostSets) setsOf(name string) (sets []string) {
	for pattern := range hostname.Patterns(name) {
		sets = append(sets, h.patterns[pattern]...)
	}
	return sets
}

// setRules moves the addresses that are known into the sets where they now belong.
func (h *hostSets) setRules(traffic map[string]Rule, patterns map[string][]string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for set := range traffic {
		if _, exists := h.traffic[set]; !exists {
			if err := h.create(set); err != nil {
				return err
			}
		}
	}
	before := make(map[string][]string, len(h.answers))
	for name := range h.answers {
		before[name] = h.setsOf(name)
	}
	var err error
	for set := range h.traffic {
		if _, kept := traffic[set]; !kept {
			err = errors.Join(err, h.kernel.flush(set))
		}
	}
	h.traffic, h.patterns, h.adopted = traffic, patterns, false
	return errors.Join(err, h.revise(func(name string, _ time.Time) (changed, dropped bool) {
		sets := h.setsOf(name)
		return !slices.Equal(sets, before[name]), len(sets) == 0
	}))
}

func (h *hostSets) create(set string) error {
	return h.kernel.create(set, netlink.IpsetCreateOptions{Timeout: new(uint32(openFor.Seconds())), Comments: true})
}

// revise forgets the openings that judge drops, and rewrites their addresses and
// those of the ones that it finds changed.
func (h *hostSets) revise(judge func(name string, closes time.Time) (changed, dropped bool)) (err error) {
	named := map[string]bool{}
	for address, names := range h.closes {
		outdated := false
		for name, closes := range names {
			changed, dropped := judge(name, closes)
			if outdated = outdated || changed || dropped; dropped {
				delete(names, name)
				h.openings--
			} else {
				named[name] = true
			}
		}
		if len(names) == 0 {
			delete(h.closes, address)
		}
		if outdated {
			err = errors.Join(err, h.rewrite(address))
		}
	}
	maps.DeleteFunc(h.answers, func(name string, _ answer) bool { return !named[name] })
	return err
}

// rewrite gives an address, in each set, the latest time that any of its names has.
func (h *hostSets) rewrite(address netip.Addr) (err error) {
	names, latest := h.closes[address], map[string]string{}
	for name, closes := range names {
		for _, set := range h.setsOf(name) {
			if closes.After(names[latest[set]]) {
				latest[set] = name
			}
		}
	}
	for set := range h.traffic {
		err = errors.Join(err, h.write(set, address, latest[set]))
	}
	return err
}

// write puts an address in a set for as long as a name opens it, which may be not at all.
func (h *hostSets) write(set string, address netip.Addr, name string) error {
	left := time.Until(h.closes[address][name])
	if left < time.Second { // To the kernel, 0 is for ever.
		return h.kernel.remove(set, address)
	}
	return h.kernel.add(set, address, netlink.IPSetEntry{Timeout: new(uint32(left.Seconds())), Comment: name})
}

func (h *hostSets) record(name string, address netip.Addr, closes time.Time) {
	if h.closes[address] == nil {
		h.closes[address] = map[string]time.Time{}
	}
	if _, known := h.closes[address][name]; !known {
		h.openings++
	}
	h.closes[address][name] = closes
}

// open opens the addresses of a new answer, and sets the time at which those close
// that only the last one had.
func (h *hostSets) open(name string, addresses []netip.Addr, ttl time.Duration, now time.Time) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errClosed
	}
	sets := h.setsOf(name)
	last, known := h.answers[name]
	if len(sets) == 0 || !known && len(addresses) == 0 {
		return nil
	}
	for _, address := range addresses {
		h.record(name, address, now.Add(openFor))
		for _, set := range sets {
			err = errors.Join(err, h.write(set, address, name))
		}
	}
	for _, lost := range without(last.addresses, addresses) {
		if _, opened := h.closes[lost][name]; opened {
			h.record(name, lost, later(now, last.expires).Add(closeGrace))
			err = errors.Join(err, h.rewrite(lost))
		}
	}
	h.answers[name] = answer{addresses, later(now.Add(ttl), last.expires)}
	if h.openings > maxOpenings {
		err = errors.Join(err, h.evict())
	}
	return err
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// evict closes the quarter of the openings that would have closed first.
func (h *hostSets) evict() error {
	var times []time.Time
	for _, names := range h.closes {
		times = slices.AppendSeq(times, maps.Values(names))
	}
	slices.SortFunc(times, time.Time.Compare)
	last := times[len(times)/4]
	return h.revise(func(_ string, closes time.Time) (changed, dropped bool) { return false, !closes.After(last) })
}

// allowed reports whether a name that the container still has once opened f.
func (h *hostSets) allowed(f flow) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	covers := func(set string) bool { return h.traffic[set].covers(f.protocol, f.deliveredTo) }
	if h.adopted {
		return slices.ContainsFunc(slices.Collect(maps.Keys(h.traffic)), covers)
	}
	for name := range h.closes[f.deliveredTo.Addr()] {
		if slices.ContainsFunc(h.setsOf(name), covers) {
			return true
		}
	}
	return false
}

// adopt takes up the entries that the last server left, and removes those whose
// rule it had not yet taken out of the kernel.
func (h *hostSets) adopt(entries map[string][]netlink.IPSetEntry, now time.Time) (err error) {
	h.adopted = true
	for set := range h.traffic {
		for _, entry := range entries[set] {
			name, address := entry.Comment, addressOf(entry)
			if entry.Timeout == nil || !slices.Contains(h.setsOf(name), set) {
				h.adopted, err = false, errors.Join(err, h.kernel.remove(set, address))
				continue
			}
			left, known := time.Duration(*entry.Timeout)*time.Second, h.answers[name].addresses
			if h.record(name, address, now.Add(left)); left > longestTTL+closeGrace {
				known = append(known, address)
			}
			h.answers[name] = answer{known, now.Add(longestTTL)}
		}
	}
	return err
}

// restore makes the sets again, with all that is open.
func (h *hostSets) restore() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for set := range h.traffic {
		err = errors.Join(err, h.create(set))
	}
	return errors.Join(err, h.revise(func(string, time.Time) (changed, dropped bool) { return true, false }))
}
