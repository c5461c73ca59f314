package machine

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A fakeBuilder builds machines that are only a name.
type fakeBuilder struct {
	mu      sync.Mutex
	failure error
	live    []*Machine
}

func (b *fakeBuilder) buildWarm(t template) (*Machine, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil {
		return nil, b.failure
	}
	m := &Machine{dir: t.key}
	m.run.Store(&run{})
	b.live = append(b.live, m)
	return m, nil
}

func (b *fakeBuilder) discard(m *Machine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.live = slices.DeleteFunc(b.live, func(other *Machine) bool { return other == m })
}

func (*fakeBuilder) awaitTeardowns() {}

// warm asks for templates and lets the refill run on the test's fake clock.
func warm(p *warmPool, templates ...template) {
	for _, t := range templates {
		p.keepWarm(t)
		time.Sleep(2 * refillDelay)
		synctest.Wait()
	}
}

func withWarmPool(t *testing.T, test func(*testing.T, *warmPool, *fakeBuilder)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBuilder{}
		test(t, &warmPool{builder: b, log: slog.New(slog.DiscardHandler), size: 2, defaultRootfs: "default"}, b)
	})
}

func named(name string) template { return template{name: name, key: name} }

func TestWarmPoolHandsOutTheOldestLivingMachine(t *testing.T) {
	withWarmPool(t, func(t *testing.T, p *warmPool, b *fakeBuilder) {
		warm(p, named("a"))
		first, second := b.live[0], b.live[1]
		first.run.Load().initExited.Store(true)
		if p.take(named("b")) != nil || p.take(named("a")) != second || p.take(named("a")) != nil || slices.Contains(b.live, first) {
			t.Error("the pool did not discard the dead machine and hand out the other")
		}
	})
}

func TestWarmPoolKeepsTheDefaultAndTheLatestTemplates(t *testing.T) {
	withWarmPool(t, func(t *testing.T, p *warmPool, b *fakeBuilder) {
		warm(p, named("default"), named("a"), named("b"), named("c"), named("d"), template{name: "c", key: "c changed"})
		var kept []string
		for _, m := range b.live {
			kept = append(kept, m.dir)
		}
		if want := []string{"default", "b", "d", "c changed"}; !slices.Equal(slices.Compact(kept), want) || p.count() != 8 {
			t.Errorf("the pool has %d machines of %q, want two each of %q", p.count(), kept, want)
		}
		if p.close(); len(b.live) > 0 {
			t.Errorf("%d machines outlive the pool", len(b.live))
		}
	})
}

func TestWarmPoolTriesAgainOnlyAtTheNextCreate(t *testing.T) {
	for _, failure := range []error{errNoUID, errors.New("broken")} {
		withWarmPool(t, func(t *testing.T, p *warmPool, b *fakeBuilder) {
			b.failure = failure
			warm(p, named("a"))
			b.mu.Lock()
			b.failure = nil
			b.mu.Unlock()
			time.Sleep(time.Hour)
			idle := p.count()
			if warm(p, named("a")); idle != 0 || p.count() != 2 {
				t.Errorf("after %q there were %d machines, and then %d", failure, idle, p.count())
			}
		})
	}
}

func TestKeptMachinesHaveAStockOfTheirOwn(t *testing.T) {
	withWarmPool(t, func(t *testing.T, p *warmPool, _ *fakeBuilder) {
		volatile, kept := template{name: "a", key: "a1"}, template{name: "a", key: "a1", keep: true}
		if warm(p, volatile); p.take(kept) != nil {
			t.Error("a volatile machine was handed out as a kept one")
		}
		if warm(p, kept); p.take(kept) == nil || p.take(volatile) == nil {
			t.Error("one of the two stocks is empty")
		}
	})
}

func TestWarmPoolFollowsBurstsWithinItsBound(t *testing.T) {
	withWarmPool(t, func(t *testing.T, p *warmPool, _ *fakeBuilder) {
		p.maxExtra = 10
		warm(p, named("a"))
		for _, step := range []struct {
			burst, cold int
			pause       time.Duration
			kept        int
		}{
			{2, 0, time.Second, 2},
			{7, 5, time.Second, 7},
			{7, 0, time.Second, 7},
			{30, 23, demandPeriod, 12},
			{5, 0, demandPeriod, 5},
			{0, 0, demandPeriod, 2},
		} {
			cold := 0
			for range step.burst {
				if p.take(named("a")) == nil {
					cold++
				}
				p.keepWarm(named("a"))
			}
			if time.Sleep(step.pause); cold != step.cold || p.count() != step.kept {
				t.Fatalf("%+v: %d were cold, and %d are kept", step, cold, p.count())
			}
		}
	})
}
