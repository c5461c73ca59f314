package disk

import (
	"cmp"
	"errors"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// busyFor is how long an image counts as busy after a sign that it is.
const busyFor = time.Second

// use is what a check found in one image.
type use struct {
	// known is false if the image could not be measured.
	known         bool
	bytes, inodes uint64
	// pending is how many bytes the image holds that have no space in the depot yet.
	pending int64
}

func (d *Disk) measure() (use, claim) {
	bytes, inodes, err := d.Usage()
	var image unix.Stat_t
	if cmp.Or(err, unix.Stat(d.imagePath(), &image)) != nil {
		return use{}, claim{} // It is being removed, or Recover has reported why not.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if granted := d.ceiling - min(d.bytes, d.ceiling); bytes > d.bytes+granted/8 {
		d.busyAt = time.Now()
	}
	d.bytes, d.inodes = bytes, inodes
	limit := min(cmp.Or(d.limits.BytesHard, math.MaxUint64), uint64(capacityOf(image.Size)))
	return use{known: true, bytes: bytes, inodes: inodes, pending: max(0, int64(bytes+inodes*inodeSize)-image.Blocks*512)},
		claim{want: int64(limit - min(bytes, limit)), busy: time.Since(d.busyAt) < busyFor}
}

// adjust lets the image grow by at most grant bytes, and reports a change in
// its health. It returns how soon the image needs its next check.
func (d *Disk) adjust(u use, grant int64) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !u.known {
		return maxInterval
	}
	if d.pastDefaultInodes(1) {
		grant = 0 // Directories can then no longer grow, which stops new files.
	}
	d.grant(uint64(grant))
	if d.limited && !d.pastInodeLimit() {
		d.tolerated = 0
	}
	if err := d.health(); err != nil && !errors.Is(err, d.reported) {
		d.reported = err
		go d.report(err)
	}
	return d.inodeInterval()
}

// grant sets the ceiling a little short of that many more bytes, so that small
// changes in the depot's free space need no call to the kernel. The caller
// holds d.mu.
func (d *Disk) grant(bytes uint64) {
	before, most := d.ceiling, d.bytes+bytes
	if before <= most && before >= most-bytes/16 {
		return
	}
	d.ceiling = most - bytes/32
	if !d.limited || min(before, d.ceiling) >= cmp.Or(d.limits.BytesHard, math.MaxUint64) {
		return
	}
	if err := d.withTop(func(top *os.File) error { return d.limit(top, d.limits) }); err != nil {
		d.ceiling = before // The next check tries again.
		if d.device != "" {
			d.manager.opts.Log.Warn("failed to fit a container's disk to the depot", "path", d.dir, "error", err)
		}
	}
}

// offerAllRoom is the grant for an image that no check has seen yet. The caller
// holds d.mu.
func (d *Disk) offerAllRoom() {
	if last := d.manager.last.Load(); last != nil {
		d.grant(uint64(last.room))
	}
}

// Expect says that the disk is about to be written to. If the depot has just
// filled or been freed, the disk's ceiling follows before Expect returns.
func (d *Disk) Expect() {
	d.mu.Lock()
	d.busyAt = time.Now()
	d.mu.Unlock()
	d.manager.writesExpected.Store(true)
	_, _ = d.manager.estimate(false) // The next timed check reports a failure.
}

// startSync writes the image back in the background, unless that is under way
// or nothing has been added since the last time.
func (d *Disk) startSync(u use) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.syncing || u == d.synced {
		return
	}
	d.syncing, d.synced = true, u
	go func() {
		d.sync()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.syncing = false
	}()
}

func (d *Disk) sync() {
	_ = d.withTop(func(top *os.File) error { // An image that is gone needs no sync.
		if unix.Syncfs(int(top.Fd())) != nil {
			d.syncFailed.Store(true)
		}
		return nil
	})
}

// Commit returns once what has been written to the disk has its space in the
// depot, if that is scarce. Health then tells whether all of it was stored.
func (d *Disk) Commit() {
	if !d.isImage() {
		return
	}
	if e, err := d.manager.estimate(false); err == nil && e.scarce() {
		d.sync()
	}
}
