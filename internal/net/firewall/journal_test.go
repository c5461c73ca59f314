//go:build !guest

package firewall

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var anyEdit = rapid.Custom(func(t *rapid.T) func(plan) {
	p := anyPolicy.Draw(t, "policy")
	p.Groups = rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b"}), rapid.ID).Draw(t, "groups")
	if rapid.Bool().Draw(t, "denies") {
		denial := everything(anyProtocol)
		denial.Deny = true
		p.Egress = append(p.Egress, denial)
	}
	member := Member{ID: p.ID, Address: p.Address, Host: 80, Container: 80, Serving: rapid.Bool().Draw(t, "serving")}
	return rapid.SampledFrom([]func(plan){
		func(next plan) { next.set(p) },
		func(next plan) { next.forget(p.ID) },
		func(next plan) { next.setMember(member) },
	}).Draw(t, "edit")
})

func TestJournalMissesNoWriteToThePlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPlan(testOptions())
		for _, edits := range rapid.SliceOfN(rapid.SliceOfN(anyEdit, 1, 3), 5, 20).Draw(t, "changes") {
			earlier := p.clone()
			changes, undo := p.edit(func(next plan) {
				for _, edit := range edits {
					edit(next)
				}
			})
			if want := difference(earlier.chains, p.chains); changes.String() != want.String() {
				t.Fatalf("the journal gives\n%s\nand the whole plans\n%s", changes, want)
			}
			if !rapid.Bool().Draw(t, "undo") {
				continue
			}
			undo()
			if !maps.EqualFunc(p.chains, earlier.chains, slices.Equal) || !maps.Equal(p.members, earlier.members) || !reflect.DeepEqual(p.policies, earlier.policies) {
				t.Fatalf("undone, the plan is %v, want %v", p, earlier)
			}
		}
	})
}
