package disk

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/reserve"
	"github.com/warden/warden/internal/testing/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

const (
	mib          = 1 << 20
	testCapacity = 256 * mib
)

var (
	mkfsXFS  = []string{"mkfs.xfs", "-q"}
	mkfsExt4 = []string{"mkfs.ext4", "-q", "-b", "4096", "-O", "quota,project,^has_journal"}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// site is a depot and the kind of disk to make in it.
type site struct {
	manager  *Manager
	kind     Kind
	projects uint32
}

func newSite(t testing.TB, depot string, capacity int64) *site {
	t.Helper()
	m, err := New(Options{Depot: depot, Enabled: true, ImageSize: capacity, Reserve: reserve.At(filepath.Join(depot, "reserve"))})
	must(t, err)
	kind, err := m.Kind()
	must(t, err)
	return &site{manager: m, kind: kind}
}

func (s *site) disk(t testing.TB) *Disk {
	t.Helper()
	dir, err := os.MkdirTemp(s.manager.opts.Depot, "")
	must(t, err)
	s.projects++
	return s.manager.Disk(dir, s.kind, 4_000_000+s.projects)
}

func (s *site) create(t testing.TB) *Disk {
	t.Helper()
	d := s.disk(t)
	t.Cleanup(func() { must(t, d.Remove(context.Background())) })
	must(t, d.Create())
	return d
}

// quotaDepot mounts a new filesystem with project quotas. It returns "" where
// the kernel has no quotas for that type.
func quotaDepot(t *testing.T, mkfs ...string) string {
	t.Helper()
	file, depot := filepath.Join(t.TempDir(), "fs"), t.TempDir()
	must(t, os.WriteFile(file, nil, 0o600))
	must(t, os.Truncate(file, 512*mib))
	if output, err := exec.Command(mkfs[0], append(mkfs[1:], file)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %v: %s", mkfs, err, output)
	}
	if exec.Command("mount", "-o", "loop,prjquota", file, depot).Run() != nil {
		return ""
	}
	t.Cleanup(func() { must(t, unix.Unmount(depot, 0)) })
	return depot
}

// eachKind runs test with every kind of disk that this kernel can make.
func eachKind(t *testing.T, test func(*testing.T, *site)) {
	eachImage(t, test)
	for _, mkfs := range [][]string{mkfsXFS, mkfsExt4} {
		if depot := quotaDepot(t, mkfs...); depot != "" {
			t.Run("project on "+mkfs[0][len("mkfs."):], func(t *testing.T) {
				s := newSite(t, depot, testCapacity)
				if s.kind != Project {
					t.Fatalf("chose %s for a depot with project quotas", s.kind)
				}
				test(t, s)
			})
		}
	}
}

func eachImage(t *testing.T, test func(*testing.T, *site)) {
	s := newSite(t, t.TempDir(), testCapacity)
	kinds := []Kind{Image}
	if tryImage(QuotaImage) == nil {
		kinds = append(kinds, QuotaImage)
	}
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { test(t, &site{manager: s.manager, kind: kind}) })
	}
}

// asContainer runs do as root without CAP_SYS_RESOURCE, which is how overlayfs
// writes for a container. ext4 lets that capability past a quota.
func asContainer(t *testing.T, do func() error) error {
	t.Helper()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var caps [2]unix.CapUserData
		err := unix.Capget(&header, &caps[0])
		caps[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
		if err = errors.Join(err, unix.Capset(&header, &caps[0])); err == nil {
			err = do()
		}
		result <- err
	}()
	return <-result
}

func fill(t *testing.T, d *Disk, name string, size int) error {
	t.Helper()
	return asContainer(t, func() error { return os.WriteFile(filepath.Join(d.path(), name), make([]byte, size), 0o644) })
}

func touch(t *testing.T, d *Disk, count int) error {
	t.Helper()
	return asContainer(t, func() error {
		for i := range count {
			if err := os.WriteFile(filepath.Join(d.path(), strconv.Itoa(i)), nil, 0o644); err != nil {
				return err
			}
		}
		return nil
	})
}

func full(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func usage(t *testing.T, d *Disk) (bytes, inodes uint64) {
	t.Helper()
	bytes, inodes, err := d.Usage()
	must(t, err)
	return bytes, inodes
}
