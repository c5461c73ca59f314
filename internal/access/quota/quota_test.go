package quota

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
)

func TestARaiseSucceedsExactlyWhenItFits(t *testing.T) {
	const limit = 100
	rapid.Check(t, func(t *rapid.T) {
		ledger := NewLedger(func(owner.Owner) Amounts { return Amounts{Memory: limit} })
		owners := []owner.Owner{owner.ForUID(1), owner.ForUID(2)}
		var charges [6]*Charge
		var held [6]uint64
		for i := range charges {
			charges[i] = ledger.Open(owners[i%2])
		}
		slot := rapid.IntRange(0, len(charges)-1)
		sum := func(i int) uint64 { return held[i%2] + held[i%2+2] + held[i%2+4] }
		t.Repeat(map[string]func(*rapid.T){
			"raise": func(t *rapid.T) {
				i := slot.Draw(t, "charge")
				wanted := rapid.OneOf(rapid.Uint64Range(0, limit), rapid.Uint64Min(Unlimited-limit)).Draw(t, "memory")
				fits := wanted <= limit-(sum(i)-held[i])
				if err := charges[i].Raise(Amounts{Memory: wanted}); fits != (err == nil) || !fits && !errors.Is(err, fault.Exhausted) {
					t.Fatalf("%d beside %v: %v", wanted, held, err)
				}
				if fits {
					held[i] = max(held[i], wanted)
				}
			},
			"release": func(t *rapid.T) {
				i := slot.Draw(t, "charge")
				charges[i].Release()
				charges[i], held[i] = ledger.Open(owners[i%2]), 0
			},
			"": func(t *rapid.T) {
				for i, o := range owners {
					if used, _ := ledger.Usage(o); used[Memory] != sum(i) {
						t.Fatalf("%s uses %d of %v", o, used[Memory], held)
					}
				}
			},
		})
	})
}

func TestAnOwnerOverQuotaCanChangeOtherThings(t *testing.T) {
	charge := NewLedger(func(owner.Owner) Amounts { return Amounts{Memory: 10, Ports: 1} }).Open(owner.ForUID(1))
	charge.Set(Amounts{Memory: 50})
	if err := charge.Raise(Amounts{Memory: 40, Ports: 1}); err != nil {
		t.Error(err)
	}
	if err := charge.Raise(Amounts{Memory: 51}); err == nil {
		t.Error("a charge that was over the quota grew")
	}
}
