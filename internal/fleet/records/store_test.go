//go:build !guest

package records

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/testing/etcdtest"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

var (
	older = compat.Features{1: "base"}
	newer = compat.Features{1: "base", 40: "teleport"}
)

// must returns a function that unwraps a result, as in must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("still waiting for", what)
		}
	}
}

func open(t *testing.T, url string) *Store {
	s := must(Open([]string{url}, nil))(t)
	t.Cleanup(s.Close)
	return s
}

func joinRequest(name string, features compat.Features) JoinRequest {
	return JoinRequest{Name: name, Member: Member{ID: "id-" + name, Address: name + ":7777", Features: features}}
}

func join(t *testing.T, s *Store, name string, features compat.Features) *Session {
	t.Helper()
	return must(s.Join(t.Context(), joinRequest(name, features), Live{Address: name + ":7777", MaxContainers: 1000}))(t)
}

func report(t *testing.T, s *Session, handles ...string) (contested []string) {
	t.Helper()
	return must(s.Report(t.Context(), func() ([]string, []string, Live) {
		return handles, nil, Live{Address: s.name + ":7777", MaxContainers: 1000, Containers: uint32(len(handles))}
	}))(t)
}

func revision(t *testing.T, s *Store) int64 {
	t.Helper()
	_, revision, err := s.read(t.Context(), get(featuresKey))
	check(t, err)
	return revision
}

func wipe(t *testing.T, s *Store) {
	must(s.commit(t.Context(), nil, clientv3.OpDelete(root, clientv3.WithPrefix())))(t)
}

func TestOnEtcd(t *testing.T) {
	etcd := etcdtest.Start(t, etcdtest.Options{})
	for name, test := range map[string]func(*testing.T, *Store){
		"a refusal writes nothing":             refusalWritesNothing,
		"members that are down hold back":      downMembersHoldBack,
		"a join cannot slip past finalize":     joinRacesFinalize,
		"a name has one holder":                nameHasOneHolder,
		"a lost fleet restarts as remembered":  refoundedAsRemembered,
		"lost members are awaited":             lostMembersAreAwaited,
		"a loss does not erase the memory":     lossIsNotRemembered,
		"reports make etcd agree with a host":  reportsConverge,
		"a claim holds a handle and room":      claimHolds,
		"samples are small and miss no host":   samplesCoverTheFleet,
		"an app's lock has one holder":         lockHasOneHolder,
		"an app's dead holder is waited out":   deadHolderIsWaitedOut,
		"attendance names the missing":         attendanceNamesTheMissing,
		"the next leader publishes":            nextLeaderPublishes,
		"records keep their format":            recordsKeepTheirFormat,
		"a removed member cannot write itself": removedMemberCannotWrite,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, etcd.URL)
			wipe(t, s)
			test(t, s)
		})
	}
}

func refusalWritesNothing(t *testing.T, s *Store) {
	join(t, s, "a", newer)
	before := revision(t, s)
	_, err := s.Join(t.Context(), joinRequest("b", older), Live{})
	if wantError(t, err, `"teleport" (40)`); !errors.Is(err, ErrRefused) {
		t.Errorf("%v is not a refusal", err)
	}
	if after := revision(t, s); after != before {
		t.Errorf("etcd went from revision %d to %d", before, after)
	}
}

func downMembersHoldBack(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	join(t, s, "b", newer)
	wantError(t, s.Remove(t.Context(), "a"), "is up")
	a.Leave(t.Context())
	if _, added, err := s.Finalize(t.Context()); err != nil || len(added) > 0 {
		t.Fatalf("with a down: added %v, error %v", added, err)
	}
	check(t, s.Remove(t.Context(), "a"))
	if _, added, err := s.Finalize(t.Context()); err != nil || !added.Has(40) {
		t.Fatalf("with a removed: added %v, error %v", added, err)
	}
	wantError(t, s.Check(t.Context(), joinRequest("a", older)), "teleport")
}

func joinRacesFinalize(t *testing.T, s *Store) {
	for round := range 60 {
		wipe(t, s)
		join(t, s, "a", older).Leave(t.Context())
		join(t, s, "a", newer)
		// Even rounds roll a member back; odd ones add an old one.
		join(t, s, "b0", newer).Leave(t.Context())
		var race sync.WaitGroup
		var joinErr error
		race.Go(func() { _, joinErr = s.Join(t.Context(), joinRequest(fmt.Sprint("b", round%2), older), Live{}) })
		for range round % 6 { // varies which of the join's requests the finalize falls between
			revision(t, s)
		}
		all, _, err := s.Finalize(t.Context())
		race.Wait()
		check(t, err)
		if refused := errors.Is(joinErr, ErrRefused); refused != all.Has(40) || !refused && joinErr != nil {
			t.Fatalf("round %d: finalized %v, and the old server's join gave %v", round, all, joinErr)
		}
	}
}

func nameHasOneHolder(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	report(t, a, "x")
	clone, stranger := joinRequest("a", older), joinRequest("a", older)
	clone.Address, stranger.ID = "elsewhere:7777", "another"
	wantError(t, s.Check(t.Context(), clone), "running server at a:7777")
	wantError(t, s.Check(t.Context(), stranger), "running server at a:7777")
	a.Leave(t.Context())
	check(t, s.Check(t.Context(), clone))
	wantError(t, s.Check(t.Context(), stranger), "another depot")
	check(t, s.Remove(t.Context(), "a"))
	check(t, s.Check(t.Context(), stranger))
}

func refoundedAsRemembered(t *testing.T, s *Store) {
	a := joinRequest("a", newer)
	a.Remembered = older
	if got := must(s.Join(t.Context(), a, Live{}))(t).Finalized; got.Has(40) || !got.Has(1) {
		t.Errorf("finalized %v, want %v", got, older)
	}
}

func reportsConverge(t *testing.T, s *Store) {
	a, ab := join(t, s, "a", older), join(t, s, "ab", older)
	handles := []string{"../x", "a/b/c", "\xff\x00\n"}
	for i := range 3 * maxOps {
		handles = append(handles, fmt.Sprint("h", i))
	}
	slices.Sort(handles)
	report(t, a, handles...)
	if got := must(s.Placed(t.Context(), "a"))(t); !slices.Equal(got, handles) {
		t.Fatalf("placed %q", got)
	}
	before := revision(t, s)
	if report(t, a, handles...); revision(t, s) != before {
		t.Error("a report of no change wrote to etcd")
	}

	if got := report(t, ab, "h1", "own"); !slices.Equal(got, []string{"h1"}) {
		t.Errorf("contested %q, want h1", got)
	}
	if report(t, ab, "own"); must(s.Locate(t.Context(), "h1"))(t).Host != "a" {
		t.Error("the end of a contested container freed the other host's handle")
	}

	report(t, a, handles[:maxOps]...)
	hosts := must(s.Roster(t.Context()))(t).Hosts
	if got := must(s.CountPlaced(t.Context(), hosts))(t); !slices.Equal(got, []int{maxOps, 1}) {
		t.Errorf("counted %v", got)
	}
	a.Leave(t.Context())
	check(t, s.Remove(t.Context(), "a"))
	if got := must(s.commit(t.Context(), nil, getKeys(handlesPrefix)))(t).Responses[0].GetResponseRange().Count; got != 1 {
		t.Errorf("%d handles are left, want only the other host's", got)
	}
}

func claimHolds(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	host := func() Candidate { return must(s.Candidates(t.Context()))(t)[0] }
	refused := func(why string, host Candidate, handle string, exact bool) {
		t.Helper()
		if _, err := s.Claim(t.Context(), host, handle, Reservation{}, nil, exact); !errors.Is(err, ErrOutdated) {
			t.Errorf("claim %s: %v", why, err)
		}
	}
	stale := host()
	made := must(s.Claim(t.Context(), stale, "made", Reservation{MemoryBytes: 7}, nil, true))(t)
	refused("of a taken handle", host(), "made", false)
	refused("on an outdated load", stale, "other", true)
	lost := must(s.Claim(t.Context(), stale, "lost", Reservation{}, nil, false))(t)
	if report(t, a); host().Containers != 2 || host().MemoryReservedBytes != 7 {
		t.Errorf("with two claims the load is %+v", host())
	}

	lost.Release(t.Context())
	report(t, a, "made")
	if host().Containers != 1 {
		t.Errorf("with one container the load is %+v", host())
	}
	made.Settle(t.Context())
	if got := must(s.Placed(t.Context(), "a"))(t); !slices.Equal(got, []string{"made"}) {
		t.Errorf("placed %q", got)
	}

	stale = host()
	check(t, s.Cordon(t.Context(), "a", true))
	refused("on a cordoned host", stale, "other", false)
	wantError(t, s.Cordon(t.Context(), "b", true), `no host "b"`)
}

func nextLeaderPublishes(t *testing.T, s *Store) {
	roster := func() Roster { return must(s.Roster(t.Context()))(t) }
	a := join(t, s, "a", older)
	go func() { _ = a.Lead(t.Context(), func() {}) }()
	await(t, "a to publish", func() bool { return roster().Leader == "a" && roster().Common.Has(1) })
	b := join(t, s, "b", newer)
	go func() { _ = b.Lead(t.Context(), func() {}) }()
	a.Leave(t.Context())
	await(t, "b to lead", func() bool { return roster().Leader == "b" })
	if roster().Common.Has(40) {
		t.Error("the leader does not count a member that is down")
	}
	check(t, s.Remove(t.Context(), "a"))
	await(t, "b to publish", func() bool { return roster().Common.Has(40) })
}

// Other releases read these keys, so a change here needs a feature.
func recordsKeepTheirFormat(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	must(s.Claim(t.Context(), must(s.Candidates(t.Context()))(t)[0], "web", Reservation{MemoryBytes: 7}, nil, true))(t)
	check(t, s.Cordon(t.Context(), "a", true))
	check(t, s.publishCommon(t.Context(), present(featuresKey)))
	found, _, err := s.read(t.Context(), getAll(root))
	check(t, err)
	var got strings.Builder
	for _, kv := range found[0] {
		fmt.Fprintf(&got, "%s=%s\n", kv.Key, strings.Replace(string(kv.Value), a.fleetID, "RANDOM", 1))
	}
	const want = `/warden/common={"features":{"1":"base"}}
/warden/cordons/a=
/warden/features={"features":{"1":"base"}}
/warden/handles/web=a
/warden/id=RANDOM
/warden/live/a={"address":"a:7777","containers":0,"max_containers":1000,"memory_bytes":0,"memory_reserved_bytes":0,"disk_bytes":0,"disk_reserved_bytes":0,"cpus":0,"finalized":null}
/warden/members/a={"id":"id-a","address":"a:7777","software":"","features":{"1":"base"}}
/warden/pending/a/web={"memory_bytes":7}
/warden/placed/a/web=
`
	if got.String() != want {
		t.Errorf("etcd holds:\n%s", &got)
	}
}

func removedMemberCannotWrite(t *testing.T, s *Store) {
	a := join(t, s, "a", older)
	s.revoke(t.Context(), a.lease.Lease())
	check(t, s.Remove(t.Context(), "a"))
	_, err := a.Report(t.Context(), func() ([]string, []string, Live) { return []string{"x"}, nil, Live{} })
	if !errors.Is(err, ErrLeaseLost) || len(must(s.Placed(t.Context(), "a"))(t)) > 0 {
		t.Errorf("the report gave %v", err)
	}
}

func TestFailureNamesItsCause(t *testing.T) {
	_, err := open(t, "http://127.0.0.1:1").Roster(t.Context())
	wantError(t, err, "etcd is unavailable at http://127.0.0.1:1")
	wantError(t, err, "connection refused")
}

func TestBadInput(t *testing.T) {
	for _, urls := range [][]string{nil, {""}, {"127.0.0.1:2379"}, {"unix:///x"}, {"http://a"}, {"http://a:1", "https://b:1"}} {
		if _, err := Open(urls, nil); err == nil {
			t.Errorf("Open(%q) succeeded", urls)
		}
	}
	for _, name := range []string{"", "a/b", "a b", "a\x1bb", strings.Repeat("a", maxName+1)} {
		wantError(t, CheckName(name), "invalid host name")
	}
}
