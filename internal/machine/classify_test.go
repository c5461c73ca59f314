package machine

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"testing"

	"github.com/warden/warden/internal/config"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/disk"
)

func TestClassify(t *testing.T) {
	cfg, _, err := config.Load("")
	if err != nil {
		t.Fatal(err)
	}
	r := &resources{config: &config.Config{}, log: slog.New(slog.DiscardHandler), pools: newPools(cfg), disks: &disk.Manager{}}
	presences, damage := map[string]presence{}, errors.New("damaged")
	entry := func(id string, p presence, handle depot.Text, nanos int64, damage error) depot.Entry {
		n := len(presences)
		presences[id] = p
		e := depot.Entry{Dir: "/" + id, Damage: damage, Allocation: &depot.Allocation{
			ID: id, IDs: idmap.Map{UID: cfg.User.Start + uint32(n)}, Subnet: netip.MustParsePrefix(fmt.Sprintf("10.254.0.%d/30", 4*n)),
		}}
		if handle != "" {
			e.Snapshot = &depot.Snapshot{Handle: handle, State: depot.Active, CreatedAt: 1, CreatedNanos: nanos}
		}
		return e
	}
	younger := entry("a", running, "web", 2, nil)
	living, dead := r.classify([]depot.Entry{
		younger, younger, {Dir: "/foreign"},
		entry("b", empty, "init-died", 1, nil),
		entry("c", running, "web", 3, nil),
		entry("d", frozen, "", 0, damage),
		entry("rebooted", absent, "old", 0, nil),
		entry("warm", running, "", 0, nil),
		entry("damaged-and-empty", empty, "", 0, damage),
	}, func(m *Machine) presence { return presences[m.allocation.ID] })

	var got []string
	for _, c := range living {
		got = append(got, fmt.Sprint(c.Snapshot.Handle, " ", c.Snapshot.State))
	}
	for _, m := range dead {
		got = append(got, "dead "+m.allocation.ID)
	}
	want := []string{"d paused", "init-died active", "web active", "c active", "dead rebooted", "dead warm", "dead damaged-and-empty"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	if held := r.pools.subnets.Size() - r.pools.subnets.Free(); held != len(living) {
		t.Errorf("%d subnets are held for %d containers", held, len(living))
	}
}
