package disk

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/reserve"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestByteLimitBindsAndMoves(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		d, neighbour := s.create(t), s.create(t)
		// The soft limit is above the hard one, which XFS would ignore silently.
		must(t, d.Limit(Limits{BytesHard: 4 * mib, BytesSoft: math.MaxUint64}))
		must(t, fill(t, d, "a", 3*mib))
		if err := fill(t, d, "b", 3*mib); !full(err) {
			t.Fatalf("a write past the limit gave %v", err)
		}
		if bytes, _ := usage(t, d); bytes > 4*mib {
			t.Errorf("holds %d bytes under a limit of 4 MiB", bytes)
		}
		must(t, fill(t, neighbour, "a", 6*mib))

		must(t, d.Limit(Limits{BytesHard: 8 * mib}))
		must(t, fill(t, d, "b", 3*mib))
		must(t, d.Limit(Limits{BytesHard: 1}))
		if err := fill(t, d, "c", 64<<10); !full(err) {
			t.Fatalf("a write after lowering the limit gave %v", err)
		}
		must(t, d.Limit(Limits{}))
		must(t, fill(t, d, "c", 6*mib))
	})
}

func TestUsageFollowsWrites(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		d := s.create(t)
		bytes0, inodes0 := usage(t, d)
		if bytes0 > 32<<10 || inodes0 == 0 || inodes0 > 2 {
			t.Errorf("a new disk holds %d bytes and %d inodes", bytes0, inodes0)
		}
		must(t, fill(t, d, "a", 5*mib))
		must(t, touch(t, d, 9))
		bytes, inodes := usage(t, d)
		if grown := bytes - bytes0; grown < 5*mib || grown > 5*mib+32<<10 || inodes-inodes0 != 10 {
			t.Errorf("5 MiB in 10 files added %d bytes and %d inodes", grown, inodes-inodes0)
		}
		must(t, os.Remove(filepath.Join(d.path(), "a")))
		await(t, "the space is back", func() bool { bytes, _ := usage(t, d); return bytes <= bytes0+32<<10 })
	})
}

func TestInodeLimit(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		d := s.create(t)
		must(t, d.Limit(Limits{InodesHard: 20}))
		err := touch(t, d, 30)
		_, inodes := usage(t, d)
		enforces := s.kind != Image
		if enforces && (!full(err) || inodes != 20) || !enforces && (err != nil || inodes <= 30) {
			t.Errorf("enforces: %v; 30 files under a limit of 20 gave %v and %d inodes", enforces, err, inodes)
		}
		must(t, d.Limit(Limits{InodesHard: math.MaxUint64}))
		must(t, touch(t, d, 30))
	})
}

func TestRemoveLeavesNothingForTheNextContainer(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		d := s.create(t)
		must(t, fill(t, d, "a", mib))
		must(t, d.Limit(Limits{BytesHard: 1, InodesHard: 1}))
		reader, err := os.Open(filepath.Join(d.path(), "a"))
		must(t, err)
		for range 2 {
			must(t, d.Remove(t.Context()))
		}
		must(t, reader.Close())
		if left, _ := os.ReadDir(d.dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		await(t, "the loop device is free", func() bool { return len(testhost.Loops(d.dir)) == 0 })

		must(t, d.Create())
		must(t, fill(t, d, "b", 2*mib))
		if info, err := os.Stat(d.path()); err != nil || info.Mode().Perm() != 0o755 {
			t.Errorf("the top directory: %v, %v", info, err)
		}
	})
}

func TestImagesGetQuotasWhereTheKernelHasThem(t *testing.T) {
	want := Image
	if quotaDepot(t, mkfsExt4...) != "" {
		want = QuotaImage
	}
	depot := t.TempDir()
	must(t, unix.Mount("depot", depot, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(depot, 0)) }()
	if got := newSite(t, depot, testCapacity).kind; got != want {
		t.Errorf("chose %s, want %s", got, want)
	}
}

func TestDisabled(t *testing.T) {
	m, err := New(Options{Depot: t.TempDir(), Reserve: reserve.At(t.TempDir())})
	must(t, err)
	kind, err := m.Kind()
	if kind != None || err != nil {
		t.Fatalf("got %s, %v", kind, err)
	}
	d := (&site{manager: m, kind: kind}).create(t)
	must(t, d.Recover())
	must(t, d.Limit(Limits{}))
	if d.Limit(Limits{BytesHard: mib}) == nil {
		t.Error("accepted a limit that nothing enforces")
	}
}

func TestRemoveTreeDeeperThanTheDescriptorLimit(t *testing.T) {
	top, outside := filepath.Join(t.TempDir(), "top"), t.TempDir()
	must(t, os.Mkdir(top, 0o755))
	must(t, os.WriteFile(outside+"/kept", nil, 0o644))
	dir, err := openDir(unix.AT_FDCWD, top)
	must(t, err)
	for range 300 {
		must(t, unix.Symlinkat(outside, int(dir.Fd()), "link"))
		must(t, unix.Mkdirat(int(dir.Fd()), "d", 0o700))
		next, err := openDir(int(dir.Fd()), "d")
		must(t, err)
		must(t, dir.Close())
		dir = next
	}
	must(t, dir.Close())

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 100, Max: limit.Max}))
	err = removeTree(t.Context(), top)
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, err)
	if _, err := os.Lstat(top); err == nil {
		t.Error("the tree is still there")
	}
	if _, err := os.Stat(outside + "/kept"); err != nil {
		t.Errorf("followed a link: %v", err)
	}
}
