package firewall

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/warden/warden/internal/fault"
)

// The nft back end shares its tables, such as "ip filter", with nft(8).
// One native rule that iptables cannot translate makes iptables-save leave its
// whole table out, and iptables cannot add to a built-in chain that nft made
// with another priority. It can still list and change our own chains there, so
// only the jumps to them need netlink.

// unreadable stands for the rules of a chain that iptables cannot list. It
// differs from any plan, so the chain is rewritten.
const unreadable = "unreadable"

const otherBackEnd = "load nf_tables, or pick the other back end with update-alternatives --config iptables"

// A builtIn is where iptables attaches one of its chains.
type builtIn struct {
	kind     nftables.ChainType
	point    *nftables.ChainHook
	priority *nftables.ChainPriority
}

var builtIns = map[chain]builtIn{
	{"filter", "FORWARD"}:     {nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter},
	{"filter", "INPUT"}:       {nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter},
	{"filter", "OUTPUT"}:      {nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter},
	{"nat", "POSTROUTING"}:    {nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource},
	{"nat", "PREROUTING"}:     {nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest},
	{"nat", "OUTPUT"}:         {nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest},
	{"mangle", "POSTROUTING"}: {nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityMangle},
	{"mangle", "PREROUTING"}:  {nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle},
}

// nativeChains are the chains of the IPv4 tables, as nf_tables describes them.
type nativeChains map[chain]*nftables.Chain

func listNativeChains() (nativeChains, error) {
	all, err := new(nftables.Conn).ListChainsOfTableFamily(nftables.TableFamilyIPv4)
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("list the chains of nf_tables: %w", err), otherBackEnd)
	}
	chains := nativeChains{}
	for _, c := range all {
		chains[chain{c.Table.Name, c.Name}] = c
	}
	return chains, nil
}

// CheckNFTables returns what keeps a server on the nft back end from using the
// tables of this network namespace, or nil. It changes nothing.
func CheckNFTables() error {
	tables, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyIPv4)
	if err != nil {
		return fault.Advise(fmt.Errorf("list the tables of nf_tables: %w", err), otherBackEnd)
	}
	for _, t := range tables {
		if slices.Contains(usedTables, t.Name) && t.Flags != 0 {
			return fault.New(fmt.Sprintf("nft table ip %s is dormant or owned by another program", t.Name),
				"take its flags off, or give that table another name")
		}
	}
	chains, err := listNativeChains()
	for _, h := range hooks {
		c := chains[h.from]
		if c != nil && (c.Hooknum == nil || *c.Hooknum != *builtIns[h.from].point || c.Type != builtIns[h.from].kind) {
			return fault.New(fmt.Sprintf("nft chain ip %s %s is not of the type and hook that iptables gives that name", h.from.table, h.from.name),
				"give that chain or its table another name")
		}
	}
	return err
}

// A nativeHook is a hook in a chain that iptables cannot edit.
type nativeHook struct {
	hook
	base   *nftables.Chain
	copies []*nftables.Rule
	first  bool // one of the copies leads the chain
}

func readNativeHook(h hook, base *nftables.Chain) (nativeHook, error) {
	rules, err := new(nftables.Conn).GetRules(base.Table, base)
	if err != nil {
		return nativeHook{}, fmt.Errorf("list nft chain ip %s %s: %w", h.from.table, h.from.name, err)
	}
	native := nativeHook{hook: h, base: base}
	for i, rule := range rules {
		steps := slices.DeleteFunc(rule.Exprs, func(e expr.Any) bool {
			_, counts := e.(*expr.Counter)
			return counts
		})
		if len(steps) != 1 {
			continue
		}
		if verdict, ok := steps[0].(*expr.Verdict); ok && *verdict == *native.jump() {
			native.copies, native.first = append(native.copies, rule), native.first || i == 0
		}
	}
	return native, nil
}

func (h nativeHook) jump() *expr.Verdict {
	return &expr.Verdict{Kind: expr.VerdictJump, Chain: h.to.name}
}

func (h nativeHook) intact() bool { return h.first && len(h.copies) == 1 }

// replace deletes the copies and, if insert is set, puts a new one first. It is
// one transaction, and names rules by handle, so it cannot hit another's rule.
func (h nativeHook) replace(insert bool) error {
	var conn nftables.Conn
	var err error
	for _, rule := range h.copies {
		err = errors.Join(err, conn.DelRule(&nftables.Rule{Table: h.base.Table, Chain: h.base, Handle: rule.Handle}))
	}
	if insert {
		conn.InsertRule(&nftables.Rule{Table: h.base.Table, Chain: h.base, Exprs: []expr.Any{&expr.Counter{}, h.jump()}})
	}
	if err = errors.Join(err, conn.Flush()); err != nil {
		return fmt.Errorf("change nft chain ip %s %s: %w", h.from.table, h.from.name, err)
	}
	return nil
}

// held is what the kernel holds.
type held struct {
	chains ruleset
	// Each hook is in one of these, by whether iptables can edit its chain.
	hooks  []hook
	native []nativeHook
}

// read returns our chains and the jumps to them.
func (t *tools) read(ctx context.Context) (held, error) {
	saved, saveErr := t.save(ctx)
	if t.legacy || errors.Is(saveErr, errHung) {
		return held{chains: saved, hooks: hooks}, saveErr
	}
	// Any other failure is taken for a native rule, which may be in any table.
	chains, err := listNativeChains()
	if err != nil {
		return held{}, err
	}
	have := held{chains: saved}
	for _, h := range hooks {
		base := chains[h.from]
		if _, shown := saved[h.from]; base == nil || base.Priority == nil || shown && *base.Priority == *builtIns[h.from].priority {
			have.hooks = append(have.hooks, h)
			continue
		}
		native, err := readNativeHook(h, base)
		if err != nil {
			return held{}, err
		}
		have.native = append(have.native, native)
	}

	var hidden []chain
	for c := range chains {
		if _, shown := saved[c]; c.ours() && !shown {
			hidden = append(hidden, c)
		}
	}
	return have, t.list(ctx, hidden, have.chains)
}
