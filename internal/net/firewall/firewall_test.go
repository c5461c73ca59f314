package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warden/warden/netin"
)

// verify fails unless the kernel holds k's plan, hooked in first, beside the
// foreign rule.
func (h host) verify(k *kernel) {
	h.t.Helper()
	rules := h.rules()
	have := parseSave(rules)
	changes := difference(have, k.plan.chains)
	if missing := changes.rehook(have, hooks); len(changes) > 0 || len(missing) > 0 || !strings.Contains(rules, foreignRule) {
		h.t.Fatalf("the kernel holds\n%s\nand lacks %v and\n%s", rules, missing, changes)
	}
}

func TestRulesAreSpeltAsIptablesPrintsThem(t *testing.T) {
	onEachBackend(t, func(t *testing.T, h host) {
		want := policy(0, 2)
		want.Mappings = append(want.Mappings, netin.Mapping{Protocol: netin.UDP, Host: 1, Container: 65535, Address: netip.MustParseAddr("127.0.0.1")})
		for seed := range 300 {
			r := anyRule.Example(seed)
			switch {
			case seed < 50:
				r.Deny, r.Log = true, false
			case seed < 70:
				r = r.traffic()
				r.Internet = true
			}
			want.Egress = append(want.Egress, r)
		}
		stray := Policy{ID: "stray", Address: netip.MustParseAddr("172.16.0.2")}
		f := h.start(want, stray)
		must(t, f.Close(true))
		h.verify(&f.kernel)

		options := testOptions()
		options.AllowHostAccess = true
		f = h.open(options)
		got, err := f.Adopt(t.Context(), want.ID, want.Address)
		must(t, err)
		if !slices.Equal(got.Mappings, want.Mappings) || !slices.Equal(got.Egress, want.Egress) {
			t.Errorf("adopted %+v, want %+v", got, want)
		}
		must(t, f.Start(t.Context(), nil))
		h.verify(&f.kernel)
		must(t, f.Close(false))
		if rules := h.rules(); strings.Contains(rules, chainPrefix) || !strings.Contains(rules, foreignRule) {
			t.Errorf("after Close the kernel holds\n%s", rules)
		}
	})
}

var anyPolicy = rapid.Custom(func(t *rapid.T) Policy {
	n := rapid.SampledFrom([]int{0, 1, 64, 2000}).Draw(t, "container")
	p := policy(n, rapid.IntRange(0, 2).Draw(t, "mappings"))
	p.Egress = rapid.SliceOfN(rapid.SampledFrom([]Rule{everything(tcp), everything(udp)}), 0, 3).Draw(t, "egress")
	return p
})

func TestPlanDoesNotDependOnItsHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		edited, fresh := newPlan(testOptions()), newPlan(testOptions())
		for _, p := range rapid.SliceOf(anyPolicy).Draw(t, "policies") {
			earlier := edited.clone()
			want := difference(nil, earlier.chains).String()
			if edited.set(p); rapid.Bool().Draw(t, "forget") {
				edited.forget(p.ID)
			}
			if difference(nil, earlier.chains).String() != want {
				t.Fatalf("a change reached a copy of the plan")
			}
		}
		for _, p := range edited.policies {
			fresh.set(p)
		}
		if !slices.Equal(edited.chains.sorted(), fresh.chains.sorted()) {
			t.Fatalf("chains %v, want %v", edited.chains.sorted(), fresh.chains.sorted())
		}
		for c, want := range fresh.chains {
			got := edited.chains[c]
			if !strings.HasPrefix(c.name, containerChainPrefix) { // elsewhere order has no meaning
				got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%v holds %q, want %q", c, got, want)
			}
		}
	})
}

func TestKernelFollowsThePlanThroughTampering(t *testing.T) {
	onEachBackend(t, func(t *testing.T, h host) {
		k := &h.open(testOptions()).kernel
		for i, tampering := range []string{
			"",
			"-F warden-egress",
			"-I FORWARD -j ACCEPT",
			"-A INPUT -j warden-input",
			"-R warden-reject 1 -p udp -j REJECT", // leaves the table's size as it is
			"-I warden-forward -j ACCEPT",
			"-N warden-i-stale",
			"-t nat -F",
			"-t nat -D OUTPUT 1",
		} {
			if tampering != "" {
				h.run("", append([]string{"iptables"}, strings.Fields(tampering)...)...)
			}
			must(t, k.check(t.Context()))
			h.verify(k)
			for step := range 3 {
				must(t, k.apply(t.Context(), func(next plan) { next.set(anyPolicy.Example(3*i + step)) }))
			}
			h.verify(k)
			must(t, k.check(t.Context()))
		}
		ran := filepath.Join(h.dir, "ran")
		h.shim("iptables-save", "touch "+ran)
		must(t, k.check(t.Context()))
		if _, err := os.Stat(ran); err == nil {
			t.Error("a check with nothing changed ran a program")
		}
	})
}

func TestChangesWorkAfterAReload(t *testing.T) {
	onEachBackend(t, func(t *testing.T, h host) {
		f := h.start(policy(0, 1), policy(1, 1))
		h.reload()
		must(t, f.Remove(t.Context(), policy(0, 0).ID, policy(0, 0).Address))
		h.reload()
		must(t, f.Set(t.Context(), policy(1, 2)))
		must(t, f.Close(true))
		h.verify(&f.kernel)
		if got := strings.Count(h.rules(), "-j DNAT"); got != 2 {
			t.Errorf("%d mappings, want 2", got)
		}
	})
}

func TestABadRuleFailsOnlyItsOwnRequest(t *testing.T) {
	h := newHost(t, "nft")
	f := h.start()
	h.shim("iptables-restore", `input=$(cat); case $input in *10.254.0.14:*) echo no such target >&2; exit 1; esac; echo "$input" | real "$@"`)
	var wg sync.WaitGroup
	for n := range 8 {
		wg.Go(func() {
			if err := f.Set(t.Context(), policy(n, 1)); (n == 3) != strings.Contains(fmt.Sprint(err), "no such target") {
				t.Errorf("container %d: %v", n, err)
			}
		})
	}
	wg.Wait()
	if got := strings.Count(h.rules(), "-j DNAT"); got != 7 {
		t.Errorf("%d mappings, want 7", got)
	}
}

func TestRuleOfAHungCommandIsRemoved(t *testing.T) {
	h := newHost(t, "nft")
	k := &h.open(testOptions()).kernel
	must(t, k.check(t.Context()))
	next := k.plan.clone()
	next.set(policy(0, 1))
	must(t, k.tools.restore(t.Context(), difference(k.plan.chains, next.chains))) // as if it hung after its commit

	h.shim("iptables-restore", "sleep 600")
	k.tools.timeout = 100 * time.Millisecond
	if err := k.apply(t.Context(), func(next plan) { next.set(policy(0, 1)) }); !errors.Is(err, errHung) {
		t.Fatalf("apply = %v, want errHung", err)
	}
	h.shim("iptables-restore", `real "$@"`)
	k.tools.timeout = defaultTimeout
	must(t, k.apply(t.Context(), func(plan) {}))
	if rules := h.rules(); strings.Contains(rules, "-j DNAT") {
		t.Errorf("the kernel holds\n%s", rules)
	}
}

func TestOneFirewallPerNamespace(t *testing.T) {
	newHost(t, "nft").open(testOptions())
	if _, err := New(testOptions()); err == nil || !strings.Contains(err.Error(), "another server") {
		t.Errorf("second New = %v", err)
	}
}

func BenchmarkMapping(b *testing.B) {
	for _, backend := range backends {
		for _, containers := range []int{0, 1000} {
			b.Run(fmt.Sprintf("%s/%d", backend, 2*containers), func(b *testing.B) {
				var known []Policy
				for n := range containers {
					known = append(known, policy(n, 2))
				}
				f := newHost(b, backend).start(known...)
				var adds, removals []time.Duration
				timed := func(times *[]time.Duration, do func() error) {
					start := time.Now()
					must(b, do())
					*times = append(*times, time.Since(start))
				}
				p := policy(containers, 0)
				for b.Loop() {
					timed(&adds, func() error { return f.Set(b.Context(), policy(containers, 1)) })
					timed(&adds, func() error { return f.Set(b.Context(), policy(containers, 2)) })
					timed(&removals, func() error { return f.Remove(b.Context(), p.ID, p.Address) })
					time.Sleep(removalInterval)
				}
				for unit, times := range map[string][]time.Duration{"ms/add": adds, "ms/remove": removals} {
					slices.Sort(times)
					b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
				}
			})
		}
	}
}
