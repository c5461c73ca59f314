package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/warden/warden/internal/testing/testhost"
)

func TestImageSizeTellsCapacity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := rapid.Int64Range(1, maxCapacity/capacityUnit).Draw(t, "units") * capacityUnit
		if got := capacityOf(imageSizeOf(capacity)); got != capacity {
			t.Fatalf("got %d, want %d", got, capacity)
		}
	})
}

func TestImageOffersItsWholeCapacityAndNoMore(t *testing.T) {
	for _, capacity := range []int64{mib, 128 << 30} {
		s := newSite(t, t.TempDir(), capacity)
		s.kind = Image
		d := s.create(t)
		var space unix.Statfs_t
		must(t, unix.Statfs(d.path(), &space))
		if used, _ := usage(t, d); space.Bavail*blockSize+used != uint64(capacity) {
			t.Errorf("%d bytes free and %d used, of %d", space.Bavail*blockSize, used, capacity)
		}
		if space.Ffree < 200_000 || space.Flags&(unix.ST_NOSUID|unix.ST_NODEV) != unix.ST_NOSUID|unix.ST_NODEV {
			t.Errorf("%d free inodes, mount flags %#x", space.Ffree, space.Flags)
		}
		if taken := onDisk(t, d); taken > mib {
			t.Errorf("an empty image takes %d bytes of the depot", taken)
		}

		// The image's own size counts, not that of a later configuration.
		d.manager = &Manager{opts: Options{ImageSize: 2 * capacity}}
		must(t, d.Limit(Limits{BytesHard: uint64(capacity)}))
		if err := d.Limit(Limits{BytesHard: uint64(capacity) + 1}); err == nil || !strings.Contains(err.Error(), "disk size") {
			t.Errorf("a limit above the capacity gave %v", err)
		}
	}
}

func onDisk(t *testing.T, d *Disk) int64 {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(d.imagePath(), &stat))
	return stat.Blocks * 512
}

func TestDeletingGivesSpaceBackToTheDepot(t *testing.T) {
	eachImage(t, func(t *testing.T, s *site) {
		d := s.create(t)
		must(t, fill(t, d, "a", 8*mib))
		must(t, d.withTop(func(top *os.File) error { return unix.Syncfs(int(top.Fd())) }))
		if taken := onDisk(t, d); taken < 8*mib {
			t.Fatalf("8 MiB take %d bytes", taken)
		}
		must(t, os.Remove(filepath.Join(d.path(), "a")))
		await(t, "the image shrinks", func() bool { return onDisk(t, d) < 2*mib })
	})
}

func TestRecoverSharesTheFilesystemOfARunningContainer(t *testing.T) {
	eachImage(t, func(t *testing.T, s *site) {
		d := s.create(t)
		must(t, d.Recover())
		open, err := os.Create(filepath.Join(d.path(), "log"))
		must(t, err)
		defer func() { _ = open.Close() }()
		must(t, unix.Unmount(d.path(), unix.MNT_DETACH))
		must(t, os.Rename(d.dir, d.dir+"-renamed"))
		d.dir += "-renamed"
		if _, _, err := d.Usage(); !errors.Is(err, errNotMounted) || !errors.Is(d.Limit(Limits{}), errNotMounted) {
			t.Fatalf("reached the depot's filesystem: %v", err)
		}

		must(t, d.Recover())
		_, err = open.WriteString("still here")
		must(t, err)
		if got, _ := os.ReadFile(filepath.Join(d.path(), "log")); string(got) != "still here" || len(testhost.Loops(d.dir)) != 1 {
			t.Errorf("read %q through loop devices %v", got, testhost.Loops(d.dir))
		}
	})
}

func TestRecoverAfterTheLoopDeviceWentToAnother(t *testing.T) {
	eachImage(t, func(t *testing.T, s *site) {
		d, other := s.create(t), s.create(t)
		must(t, fill(t, d, "a", mib))
		must(t, unix.Unmount(d.path(), 0))
		await(t, "the loop device is free", func() bool { return len(testhost.Loops(d.dir)) == 0 })
		taken, err := os.Readlink(other.loopLink())
		must(t, err)
		must(t, errors.Join(os.Remove(d.loopLink()), os.Symlink(taken, d.loopLink())))

		must(t, d.Recover())
		must(t, d.Limit(Limits{BytesHard: 2 * mib}))
		if info, err := os.Stat(filepath.Join(d.path(), "a")); err != nil || info.Size() != mib {
			t.Errorf("after recovery: %v, %v", info, err)
		}
		if err := fill(t, d, "b", 2*mib); !full(err) {
			t.Errorf("a write past the limit gave %v", err)
		}
	})
}

func TestConcurrentImages(t *testing.T) {
	s := newSite(t, t.TempDir(), testCapacity)
	var wg sync.WaitGroup
	for range 4 {
		d := s.disk(t)
		wg.Go(func() {
			for range 5 {
				if err := errors.Join(d.Create(), d.Remove(t.Context())); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	await(t, "the loop devices are free", func() bool { return len(testhost.Loops(s.manager.opts.Depot)) == 0 })
}

func TestLoopNodeIsMadeWhereDevLacksIt(t *testing.T) {
	image, err := os.Create(filepath.Join(t.TempDir(), "image"))
	must(t, err)
	defer func() { _ = image.Close() }()
	must(t, image.Truncate(mib))
	loop, err := attachLoop(image)
	must(t, err)
	defer func() { _ = loop.Close() }()

	dev := t.TempDir()
	must(t, unix.Mount("dev", dev, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(dev, 0)) }()
	again, err := reopenLoop(filepath.Join(dev, filepath.Base(loop.Name())), image)
	must(t, err)
	must(t, again.Close())
}

// loopCPU is b.Loop around step, and also reports the CPU time of one step.
func loopCPU(b *testing.B, step func() error) {
	cpu := func() int64 {
		var used unix.Rusage
		must(b, unix.Getrusage(unix.RUSAGE_SELF, &used))
		return used.Utime.Nano() + used.Stime.Nano()
	}
	before := cpu()
	for b.Loop() {
		must(b, step())
	}
	b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
}

func BenchmarkCreateAndRemove(b *testing.B) {
	d := newSite(b, b.TempDir(), 128<<30).disk(b)
	loopCPU(b, func() error {
		return errors.Join(d.Create(), os.Mkdir(d.path()+"/rootfs", 0o755), d.Remove(b.Context()))
	})
}

// BenchmarkHandOut measures what a Create that finds a warm container spends on its disk.
func BenchmarkHandOut(b *testing.B) {
	s := newSite(b, b.TempDir(), 128<<30)
	must(b, s.manager.Start())
	defer s.manager.Close()
	d := s.create(b)
	loopCPU(b, func() error {
		d.Watch(func(error) {})
		return errors.Join(s.manager.Admit(), d.Health())
	})
}

func BenchmarkCheckOfTenImages(b *testing.B) {
	s := newSite(b, b.TempDir(), 128<<30)
	must(b, s.manager.Start())
	defer s.manager.Close()
	for range 10 {
		s.create(b).Watch(func(error) {})
	}
	loopCPU(b, func() error {
		_, err := s.manager.check()
		return err
	})
}
