package server

import (
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestBudgetIsNeverExceededAndEvictsTheLargest(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		const limit = 20 * freeBytes
		b := newBudget(limit, 0)
		accounts := make([]*account, 5)
		held := make([]int, len(accounts))
		asked := 0
		open := func(i int) {
			held[i], accounts[i] = 0, b.open(func() {
				for j, other := range accounts {
					if !other.closed && held[j] > max(held[i], asked) {
						rt.Fatalf("evicted an account of %d bytes and kept one of %d", held[i], held[j])
					}
				}
			})
		}
		for i := range accounts {
			open(i)
		}
		for range 40 {
			i := rapid.IntRange(0, len(accounts)-1).Draw(rt, "account")
			n := rapid.IntRange(-limit/2, limit/2).Draw(rt, "bytes")
			asked = held[i] + n
			switch {
			case accounts[i].closed:
				open(i)
			case n < 0:
				accounts[i].refund(min(-n, held[i]))
				held[i] -= min(-n, held[i])
			case accounts[i].charge(t.Context(), n) == nil:
				held[i] += n
			case asked <= freeBytes:
				rt.Fatalf("a connection of %d bytes was refused", asked)
			}
			want := 0
			for j, a := range accounts {
				if !a.closed {
					want += max(0, held[j]-freeBytes)
				}
			}
			if b.used != want || want > limit {
				rt.Fatalf("the budget counts %d of %d bytes, and the accounts hold %d", b.used, limit, want)
			}
		}
	})
}

func TestBudgetWaitsForRoomBeforeItEvicts(t *testing.T) {
	b := newBudget(10*freeBytes, time.Hour)
	first, second := b.open(func() { t.Error("evicted") }), b.open(func() { t.Error("evicted") })
	if err := first.charge(t.Context(), 10*freeBytes); err != nil {
		t.Fatal(err)
	}
	charged := make(chan error)
	go func() { charged <- second.charge(t.Context(), 5*freeBytes) }()
	first.refund(10 * freeBytes)
	if err := <-charged; err != nil {
		t.Fatal(err)
	}
	second.close()
	if err := second.charge(t.Context(), 1); !errors.Is(err, errServerFull) || b.used != 0 {
		t.Errorf("a closed account was charged: %v, with %d bytes in use", err, b.used)
	}
}
