//go:build !guest

package records

import (
	"context"
	"errors"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func lockApp(t *testing.T, s *Store, app string, priority Priority) (*Lock, context.Context) {
	t.Helper()
	lock, held, err := s.LockApp(t.Context(), app, priority)
	check(t, err)
	t.Cleanup(lock.Unlock)
	return lock, held
}

func lockHasOneHolder(t *testing.T, s *Store) {
	first, held := lockApp(t, s, "web", Insists)
	lockApp(t, s, "web-2", Insists)
	for _, priority := range []Priority{Insists, GivesWay} {
		if _, _, err := s.LockApp(t.Context(), "web", priority); !errors.Is(err, ErrLocked) || held.Err() != nil {
			t.Fatalf("a second lock gave %v, and the first %v", err, held.Err())
		}
	}
	first.Unlock()

	leader, leading := lockApp(t, s, "web", GivesWay)
	context.AfterFunc(leading, leader.Unlock)
	client, held := lockApp(t, s, "web", Insists)
	if cause := context.Cause(leading); !errors.Is(cause, ErrWanted) || leader.Save(t.Context(), "late") == nil {
		t.Errorf("the lock that gave way ended with %v, or could still write", cause)
	}

	s.revoke(t.Context(), client.lease.Lease())
	if <-held.Done(); !errors.Is(context.Cause(held), errLockLost) {
		t.Errorf("a lock without its lease ended with %v", context.Cause(held))
	}
}

func deadHolderIsWaitedOut(t *testing.T, s *Store) {
	lease := must(s.etcd.Grant(t.Context(), 2))(t)
	must(s.commit(t.Context(), nil, clientv3.OpPut(lockPrefix("web")+"dead", "", clientv3.WithLease(lease.ID))))(t)
	lockApp(t, s, "web", Insists)
	if ttl := must(s.etcd.TimeToLive(t.Context(), lease.ID))(t).TTL; ttl > 0 {
		t.Errorf("got the lock %d s before its holder's lease ran out", ttl)
	}
}

func attendanceNamesTheMissing(t *testing.T, s *Store) {
	var sessions []*Session
	for _, name := range []string{"a", "b", "c"} {
		sessions = append(sessions, join(t, s, name, older))
	}
	check(t, s.Cordon(t.Context(), "a", true))
	check(t, s.Cordon(t.Context(), "c", true))
	if a := must(s.Attendance(t.Context()))(t); a.Members != 3 || len(a.Down) > 0 {
		t.Errorf("with all up: %+v", a)
	}
	sessions[1].Leave(t.Context())
	sessions[2].Leave(t.Context())
	if a := must(s.Attendance(t.Context()))(t); a.Members != 3 || !slices.Equal(a.Down, []string{"b", "c"}) || !slices.Equal(a.Cordoned, []string{"c"}) {
		t.Errorf("with b and c down: %+v", a)
	}
}
