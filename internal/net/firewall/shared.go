package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/warden/warden/netin"
)

// A Member is a container's part in a TCP port that several share.
type Member struct {
	ID              string
	Address         netip.Addr
	Host, Container uint16
	// Serving means that it gets new connections. Those that it has stay either way.
	Serving bool
}

func (m Member) mapping() netin.Mapping {
	return netin.Mapping{Protocol: netin.TCP, Host: m.Host, Container: m.Container}
}

func (m Member) target() string {
	return "-j DNAT --to-destination " + netip.AddrPortFrom(m.Address, m.Container).String()
}

func sharedPortChain(port uint16) chain {
	return chain{"nat", chainPrefix + "shared-" + strconv.Itoa(int(port))}
}

// sharedPortLines deals connections in turn: of n members the first takes every
// nth, the second every (n-1)th of the rest, and the last what is left.
func sharedPortLines(serving []Member) (lines []string) {
	for i, m := range serving {
		turn := ""
		if left := len(serving) - i; left > 1 {
			turn = fmt.Sprintf("-m statistic --mode nth --every %d --packet 0 ", left)
		}
		lines = append(lines, "-p tcp "+turn+m.target())
	}
	return lines
}

func (p plan) setMember(m Member) {
	if _, known := p.policies[m.ID]; !known {
		p.set(Policy{ID: m.ID, Address: m.Address}) // A removal looks only for policies.
	}
	p.journal.members.note(p.members, m.ID)
	p.members[m.ID] = m
	p.planSharedPort(m)
}

func (p plan) forgetMember(id string) {
	if m, known := p.members[id]; known {
		p.journal.members.note(p.members, id)
		delete(p.members, id)
		p.planSharedPort(m)
	}
}

// planSharedPort spells the chain of a port anew. With nobody serving there is
// none, and the host refuses connections.
func (p plan) planSharedPort(changed Member) {
	var serving []Member
	for _, m := range p.members {
		if m.Host == changed.Host && m.Serving {
			serving = append(serving, m)
		}
	}
	slices.SortFunc(serving, func(a, b Member) int { return a.Address.Compare(b.Address) })

	own, branch := sharedPortChain(changed.Host), portBranch(changed.mapping())
	entry := fmt.Sprintf("-p tcp -m tcp --dport %d %s", changed.Host, jump(own))
	_, exists := p.chains[own]
	switch {
	case len(serving) > 0:
		if p.writing(own)[own] = sharedPortLines(serving); !exists {
			p.addToBranch(branch, entry)
		}
	case exists:
		p.removeFromBranch(branch, entry)
		delete(p.writing(own), own)
	}
}

// AdoptMembers takes in the members that an earlier server knew. Of those given as
// serving, it keeps so the ones that the kernel sends connections to, since nothing
// else is known of their health yet. It returns them all. Call it before Start.
func (f *Firewall) AdoptMembers(ctx context.Context, members []Member) ([]Member, error) {
	if len(members) == 0 {
		return nil, nil
	}
	have, err := f.kernel.tools.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the rules of the shared ports: %w", err)
	}
	adopted := slices.Clone(members)
	for i, m := range adopted {
		sendsTo := func(line string) bool { return strings.HasSuffix(line, m.target()) }
		adopted[i].Serving = m.Serving && slices.ContainsFunc(have.chains[sharedPortChain(m.Host)], sendsTo)
		f.kernel.plan.setMember(adopted[i])
	}
	return adopted, nil
}

// SetMember adds a member to its port, or changes whether it is serving. It may
// overlap with [Firewall.Set]. After an error the earlier state stands.
func (f *Firewall) SetMember(ctx context.Context, m Member) error {
	if err := (Policy{ID: m.ID, Address: m.Address, Mappings: []netin.Mapping{m.mapping()}}).validate(); err != nil {
		return err
	}
	return f.submit(ctx, f.memberships, &change{member: m})
}

func (f *Firewall) updateMembers(ctx context.Context, changes []*change) {
	err := f.kernel.apply(ctx, func(next plan) {
		for _, c := range changes {
			next.setMember(c.member)
		}
	})
	for _, c := range changes {
		c.err = err
	}
	finish(changes)
}

// Connections counts those that reached a member through its port and have not closed.
func (f *Firewall) Connections(m Member) (int, error) {
	return f.kernel.flows.countOpen(func(c flow) bool {
		return c.deliveredTo.Addr() == m.Address && c.redirected() && c.through(m.mapping())
	})
}
