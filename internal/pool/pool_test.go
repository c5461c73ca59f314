package pool_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/pool"
)

func drain(p *pool.Pool) (order []uint32) {
	for n, err := p.Take(); err == nil; n, err = p.Take() {
		order = append(order, n)
	}
	return order
}

func TestGoesOnPastTheHighestRestoredEntry(t *testing.T) {
	p := pool.New(10, 6)
	for _, n := range []uint32{13, 11, 9, 16} {
		p.Restore(n)
	}
	if got, want := drain(p), []uint32{14, 15, 10, 12}; !slices.Equal(got, want) {
		t.Errorf("order = %v, want %v", got, want)
	}
}

func TestReachesTheEndOfTheNumbers(t *testing.T) {
	p := pool.New(math.MaxUint32-1, 2)
	if err := p.Claim(0); !errors.Is(err, pool.ErrOutside) {
		t.Errorf("Claim(0) = %v, want ErrOutside", err)
	}
	if got, want := drain(p), []uint32{math.MaxUint32 - 1, math.MaxUint32}; !slices.Equal(got, want) {
		t.Errorf("order = %v, want %v", got, want)
	}
}

// The model is a plain queue of the free entries.
func TestBehavesLikeAQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const first = 5
		size := rapid.Uint32Range(0, 8).Draw(t, "size")
		p := pool.New(first, size)
		var free []uint32
		for i := range size {
			free = append(free, first+i)
		}
		entry := rapid.Uint32Range(first-1, first+size)
		inside := func(n uint32) bool { return n >= first && n < first+size }

		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				n, err := p.Take()
				if len(free) == 0 {
					if !errors.Is(err, pool.ErrExhausted) {
						t.Fatalf("Take = %d, %v, want ErrExhausted", n, err)
					}
					return
				}
				if err != nil || n != free[0] {
					t.Fatalf("Take = %d, %v, want %d", n, err, free[0])
				}
				free = free[1:]
			},
			"claim": func(t *rapid.T) {
				n := entry.Draw(t, "n")
				want := pool.ErrOutside
				if i := slices.Index(free, n); i >= 0 {
					free, want = slices.Delete(free, i, i+1), nil
				} else if inside(n) {
					want = pool.ErrTaken
				}
				if err := p.Claim(n); !errors.Is(err, want) {
					t.Fatalf("Claim(%d) = %v, want %v", n, err, want)
				}
			},
			"release": func(t *rapid.T) {
				n := entry.Draw(t, "n")
				p.Release(n)
				if inside(n) && !slices.Contains(free, n) {
					free = append(free, n)
				}
			},
			"": func(t *rapid.T) {
				if p.Free() != len(free) || p.Size() != int(size) {
					t.Fatalf("%d of %d free, want %d of %d", p.Free(), p.Size(), len(free), size)
				}
			},
		})
	})
}
