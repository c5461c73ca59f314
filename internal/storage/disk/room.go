package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/reserve"
)

const (
	// The reserve is a part of the depot's filesystem, up to maxReserve.
	reservePart, maxReserve = 16, 256 << 20
	// maxRecordReserve is the most of it that is kept for records alone.
	maxRecordReserve = 4 << 20

	// A depot with less than these cannot take one more container.
	minRoom, minFreeInodes = 1 << 20, 64
)

// ErrFull refuses what would need room in a depot that has none.
var ErrFull = fault.Exhausted.Of(fault.Depot).New("no space left: the depot is full", reserve.Advice)

// space is the state of the depot's filesystem, in bytes.
type space struct {
	size, available int64
	outOfInodes     bool
}

func (m *Manager) space() (space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(m.opts.Depot, &stat); err != nil {
		return space{}, &fs.PathError{Op: "statfs", Path: m.opts.Depot, Err: err}
	}
	return space{
		size: int64(stat.Blocks) * stat.Bsize, available: int64(stat.Bavail) * stat.Bsize,
		// A filesystem that makes inodes as it goes, such as btrfs, reports none at all.
		outOfInodes: stat.Files > 0 && stat.Ffree < minFreeInodes,
	}, nil
}

// plan divides a filesystem's free space, which includes what the reserve
// holds and leaves out what containers have yet to write back.
//
// The reserve comes first, and as much again stays free for the output of jobs.
// The rest is room for containers. When another program takes that margin too,
// the reserve shrinks, so that write-back succeeds and jobs can still be run to
// clean up. It keeps enough for records in any case.
func plan(size, free int64) (reserved, room int64) {
	whole := min(size/reservePart, maxReserve)
	reserved = max(min(free-whole/4, whole), min(whole/4, maxRecordReserve))
	if room = free - 2*whole; room < minRoom {
		room = 0
	}
	return reserved / blockSize * blockSize, room
}

// An estimate is what a check found.
type estimate struct {
	space
	// room is how many bytes containers may still write.
	room int64
	at   time.Time
	// images is how many images were checked.
	images int
}

func (e *estimate) scarce() bool { return e.room < scarceRoom }

func (e *estimate) full() bool { return e.room == 0 || e.outOfInodes }

// maxAge returns how long the estimate serves. While there is room that outlasts the
// time to the next check by the clock, so no request has to visit every image.
func (e *estimate) maxAge(exact bool) time.Duration {
	spacing := time.Duration(e.images) * intervalPerImage
	if exact || e.scarce() {
		return spacing / 10
	}
	return 2 * max(maxInterval, spacing)
}

// estimate returns the last check's result, or checks again if that may be out
// of date. Unless exact is set, it costs one system call while there is room.
func (m *Manager) estimate(exact bool) (*estimate, error) {
	now, err := m.space()
	if err != nil {
		return nil, err
	}
	last := m.last.Load()
	if last == nil || now.outOfInodes != last.outOfInodes {
		return m.check()
	}
	// Writes that are still in the page cache do not show in the depot's free
	// space, so only a check can tell. Its cost is bounded by its age.
	if moved := max(now.available-last.available, last.available-now.available); moved > max(last.room/8, minRoom) || time.Since(last.at) > last.maxAge(exact) {
		return m.check()
	}
	return last, nil
}

// Room returns the size of the depot's filesystem and how much of it containers
// may still write, in bytes. That is 0 exactly if Admit refuses.
func (m *Manager) Room() (size, room uint64, err error) {
	e, err := m.estimate(true)
	if err != nil {
		return 0, 0, err
	}
	if e.full() {
		return uint64(e.size), 0, nil
	}
	return uint64(e.size), uint64(e.room), nil
}

// Admit returns ErrFull if the depot has no room.
func (m *Manager) Admit() error {
	e, err := m.estimate(false)
	if err == nil && e.full() {
		return ErrFull
	}
	return err
}

// WhileRoom calls write, which stores an unknown amount in the depot, and cancels
// it if the room runs out. The margin and the reserve are not meant for it.
func (m *Manager) WhileRoom(ctx context.Context, write func(context.Context) error) error {
	if err := m.Admit(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for tick := time.Tick(minInterval); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-tick:
				if errors.Is(m.Admit(), ErrFull) {
					cancel(ErrFull)
				}
			}
		}
	}()
	err := write(ctx)
	if err != nil && errors.Is(context.Cause(ctx), ErrFull) {
		return ErrFull
	}
	return reserve.Classify(err)
}

// Explain blames the depot for err, a lack of space, if the depot is full.
func (m *Manager) Explain(err error) error {
	if _, room, unknown := m.Room(); unknown != nil || room > 0 || errors.Is(err, fault.Depot) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrFull, err)
}
