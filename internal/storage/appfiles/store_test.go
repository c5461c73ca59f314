package appfiles

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/access/quota"
	"github.com/warden/warden/internal/fault"
)

func open(t *testing.T, dir string, quotas *quota.Ledger) *Store {
	s := New(dir, quotas, func() error { return nil })
	expect(t, s.Recover(), nil)
	return s
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestOnlyTheLastPieceReplacesAFile(t *testing.T) {
	dir := t.TempDir()
	s, large := open(t, dir, nil), bytes.Repeat([]byte("x"), maxRead)
	expect(t, s.Write("web", "f", 0, large, true), nil)
	expect(t, s.Write("web", "f", maxRead, []byte("end"), false), nil)
	expect(t, s.Write("web", "f", 0, []byte("cut short"), true), nil)
	expect(t, s.Write("new", "f", 0, []byte("cut short"), true), nil)

	s = open(t, dir, nil)
	expect(t, s.Write("web", "f", 9, []byte("rest"), false), fault.Invalid)
	first, more, err := s.Read("web", "f", 0)
	rest, further, restErr := s.Read("web", "f", maxRead)
	if expect(t, errors.Join(err, restErr), nil); !bytes.Equal(first, large) || !more || string(rest) != "end" || further {
		t.Errorf("read %d bytes (%t) and %q (%t)", len(first), more, rest, further)
	}
	if apps, _ := s.Apps(); !slices.Equal(apps, []string{"web"}) {
		t.Errorf("the apps are %q", apps)
	}
}

func TestNamesStayInTheStore(t *testing.T) {
	parent := t.TempDir()
	s := open(t, parent+"/apps", nil)
	for _, name := range []string{"", "a/b", "../a", "a~", "a\n"} {
		expect(t, s.Write(name, "f", 0, nil, false), fault.Invalid)
		expect(t, s.Write("web", name, 0, nil, false), fault.Invalid)
	}
	expect(t, s.Write("..", "..", 0, nil, false), nil)
	expect(t, s.Remove("..", nil), nil)
	outside, _ := os.ReadDir(parent)
	if inside, _ := os.ReadDir(parent + "/apps"); len(outside) != 1 || len(inside) != 0 {
		t.Errorf("there are %v and %v", outside, inside)
	}
}

func TestFilesAreCounted(t *testing.T) {
	dir, alice := t.TempDir(), owner.ForUID(1)
	ledger := func() *quota.Ledger {
		return quota.NewLedger(func(owner.Owner) quota.Amounts { return quota.Amounts{quota.Disk: 2*fileCost + 10} })
	}
	expect(t, open(t, dir, ledger()).Write(alice.Qualify("a"), "f", 0, make([]byte, 8), false), nil)

	s := open(t, dir, ledger())
	expect(t, s.Write(alice.Qualify("b"), "f", 0, make([]byte, 8), false), fault.Exhausted)
	expect(t, s.Remove(alice.Qualify("a"), nil), nil)
	expect(t, s.Write(alice.Qualify("b"), "f", 0, make([]byte, 8), false), nil)

	for n := range maxFiles {
		expect(t, s.Write("root", fmt.Sprint(n), 0, nil, false), nil)
	}
	expect(t, s.Write("root", "0", 0, nil, false), nil)
	expect(t, s.Write("root", "another", 0, nil, false), fault.Exhausted)
}

func TestLockHasOneHolder(t *testing.T) {
	s := open(t, t.TempDir(), nil)
	unlock, err := s.Lock("web")
	expect(t, err, nil)
	_, err = s.Lock("web")
	expect(t, err, fault.WrongState)
	_, err = s.Lock("api")
	expect(t, err, nil)
	unlock()
	_, err = s.Lock("web")
	expect(t, err, nil)
}
