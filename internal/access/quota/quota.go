// Package quota adds up what each owner has been promised, and refuses more
// than the owner's quota. It stores nothing: recovery charges everything again.
package quota

import (
	"fmt"
	"sync"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
)

// A Ledger holds the charges of all owners. A nil one has no quotas.
type Ledger struct {
	// Defaults are the limits of a container, and the size of a volume, that asks for none.
	Defaults Amounts
	quotaOf  func(owner.Owner) Amounts

	mu      sync.Mutex // guards charges and their amounts
	charges map[owner.Owner]map[*Charge]bool
}

// A Charge is what one container, volume, image or connection takes of a quota.
// A nil one belongs to nobody, and always succeeds.
type Charge struct {
	ledger  *Ledger
	owner   owner.Owner
	amounts Amounts
}

// NewLedger returns an empty ledger.
func NewLedger(quotaOf func(owner.Owner) Amounts) *Ledger {
	return &Ledger{quotaOf: quotaOf, charges: map[owner.Owner]map[*Charge]bool{}}
}

// Open returns a charge of nothing, which the caller must release.
func (l *Ledger) Open(o owner.Owner) *Charge {
	if l == nil || o == owner.None {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &Charge{ledger: l, owner: o}
	if l.charges[o] == nil {
		l.charges[o] = map[*Charge]bool{}
	}
	l.charges[o][c] = true
	return c
}

// Usage returns what an owner has been charged, and the owner's quota.
func (l *Ledger) Usage(o owner.Owner) (used, quota Amounts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sum(o, nil), l.quotaOf(o)
}

func (l *Ledger) sum(o owner.Owner, except *Charge) (total Amounts) {
	for c := range l.charges[o] {
		if c != except {
			total = total.plus(c.amounts)
		}
	}
	return total
}

// Raise makes the charge at least wanted, unless that would exceed the quota. Only
// what grows is checked, so an owner whose quota was cut can still give things up.
func (c *Charge) Raise(wanted Amounts) error {
	if c == nil {
		return nil
	}
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	others, quota := c.ledger.sum(c.owner, c), c.ledger.quotaOf(c.owner)
	total := others.plus(wanted)
	for r := range resourceCount {
		if wanted[r] > c.amounts[r] && total[r] > quota[r] {
			return exceeded(r, wanted[r], others[r], quota[r])
		}
	}
	for r := range resourceCount {
		c.amounts[r] = max(c.amounts[r], wanted[r])
	}
	return nil
}

// Set records what is in fact held, whatever the quota.
func (c *Charge) Set(held Amounts) {
	if c != nil {
		c.ledger.mu.Lock()
		defer c.ledger.mu.Unlock()
		c.amounts = held
	}
}

// Release ends the charge. It may be repeated.
func (c *Charge) Release() {
	if c != nil {
		c.ledger.mu.Lock()
		defer c.ledger.mu.Unlock()
		delete(c.ledger.charges[c.owner], c)
	}
}

func exceeded(r Resource, wanted, others, quota uint64) error {
	return fault.Exhausted.New(
		fmt.Sprintf("over your quota of %s: it is %s, with %s in use, and this asks for %s", r, r.format(quota), r.format(others), r.format(wanted)),
		fmt.Sprintf("ask for less, give something up, or have the operator raise owners.quota.%s", r))
}
