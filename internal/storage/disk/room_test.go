package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/fault"
)

// startedManager returns a manager whose depot is a tmpfs of 32 MiB.
func startedManager(t *testing.T) *Manager {
	t.Helper()
	depot := t.TempDir()
	must(t, unix.Mount("depot", depot, "tmpfs", 0, "size=32M"))
	t.Cleanup(func() { must(t, unix.Unmount(depot, unix.MNT_DETACH)) })
	m := newSite(t, depot, testCapacity).manager
	must(t, m.Start())
	t.Cleanup(m.Close)
	return m
}

func TestWriteOfUnknownSizeStopsAtTheMargin(t *testing.T) {
	m := startedManager(t)
	layer := filepath.Join(m.opts.Depot, "layer")
	err := m.WhileRoom(t.Context(), func(ctx context.Context) error {
		must(t, os.WriteFile(layer, make([]byte, 28*mib), 0o600))
		await(t, "the write is cancelled", func() bool { return ctx.Err() != nil })
		return errors.Join(ctx.Err(), os.Remove(layer))
	})
	if !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
	must(t, m.Admit())
}

func TestReserveOutlastsAWriterThatTakesEveryFreeBlock(t *testing.T) {
	m := startedManager(t)
	filler, err := os.Create(filepath.Join(m.opts.Depot, "filler"))
	must(t, err)
	defer func() { _ = filler.Close() }()
	record := filepath.Join(m.opts.Depot, "record")
	save := func(size int) error {
		for err = nil; err == nil; {
			_, err = filler.Write(make([]byte, mib))
		}
		return m.opts.Reserve.Use(func() error { return atomicfile.Write(record, make([]byte, size), atomicfile.NoSync) })
	}
	// The reserve would not last this long unless each save gave back what it freed.
	for range 500 {
		must(t, save(1000))
	}
	if err := save(8 * mib); fault.ClassOf(err) != fault.Exhausted.Of(fault.Depot) {
		t.Errorf("a record larger than the reserve gave %v", err)
	}
	must(t, save(1000))
}
