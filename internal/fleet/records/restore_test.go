//go:build !guest

package records

import (
	"errors"
	"slices"
	"testing"
)

func lostMembersAreAwaited(t *testing.T, s *Store) {
	wantAwaited := func(want ...string) {
		t.Helper()
		var got []string
		for _, host := range must(s.Roster(t.Context()))(t).Hosts {
			if host.Awaited {
				got = append(got, host.Name)
			}
		}
		_, err := s.Locate(t.Context(), "free")
		if !slices.Equal(got, want) || errors.Is(err, ErrAwaited) != (len(want) > 0) {
			t.Fatalf("awaited: %q, and a look-up gives %v; want %q", got, err, want)
		}
	}
	rejoin := func(name string, membership Membership) *Session {
		a := joinRequest(name, older)
		a.Remembered, a.Membership = older, membership
		return must(s.Join(t.Context(), a, Live{Containers: 1}))(t)
	}
	if _, err := s.Locate(t.Context(), "free"); !errors.Is(err, ErrNoMembers) {
		t.Fatalf("before any member is back, a look-up gives %v", err)
	}

	lost := Membership{FleetID: "lost", Members: []string{"a", "b", "gone", "old"}}
	a := rejoin("a", lost)
	wantAwaited("a", "b", "gone", "old")
	report(t, a, "x")
	if at := must(s.Locate(t.Context(), "x"))(t); at.Host != "a" {
		t.Errorf("x is at %+v", at)
	}
	rejoin("b", lost).Leave(t.Context())
	wantAwaited("b", "gone", "old") // b left before it had reported
	report(t, rejoin("b", lost), "y")
	check(t, s.Remove(t.Context(), "gone"))
	wantAwaited("old")

	// This is all that an earlier release writes to the member's keys when it joins.
	must(s.commit(t.Context(), nil, put(membersPrefix+"old", joinRequest("old", older).Member)))(t)
	wantAwaited()

	// A host that was down during the removal does not undo it.
	report(t, rejoin("a", Membership{FleetID: a.fleetID, Members: lost.Members}), "x")
	wantAwaited()
}

func lossIsNotRemembered(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	seen, ended := make(chan Membership, 10), make(chan error, 1)
	go func() { ended <- a.FollowMembership(t.Context(), func(m Membership) error { seen <- m; return nil }) }()
	<-seen
	join(t, s, "b", older)
	if m := <-seen; m.FleetID != a.fleetID || !slices.Equal(m.Members, []string{"a", "b"}) {
		t.Errorf("remembered %+v", m)
	}
	wipe(t, s)
	if err := <-ended; !errors.Is(err, ErrLeaseLost) || len(seen) > 0 {
		t.Errorf("after the loss: %v, with %d more lists", err, len(seen))
	}
}
