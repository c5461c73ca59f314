package disk

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// An image is sparse, so its filesystem takes writes for which the depot may
// have no space, and loses them later at write-back. The monitor prevents that.
// It checks the depot and the images in turn, and gives each image a ceiling
// that the kernel enforces like a limit, whether or not the server still runs.

const (
	// Checks come as often as it takes to see the room shrink at writeRate, in
	// bytes per second, within these bounds.
	minInterval, maxInterval = 100 * time.Millisecond, 2 * time.Second
	writeRate                = 2 << 30
	// intervalPerImage keeps checks of many images to a small part of one core.
	intervalPerImage = 2 * time.Millisecond
)

// monitor is the part of a Manager that schedules checks. Its timer runs only
// while some image is watched.
type monitor struct {
	// checking is held during a check. It comes before a Disk's mu.
	checking sync.Mutex

	mu      sync.Mutex // guards the fields below
	started bool
	watched map[*Disk]struct{}
	timer   *time.Timer
	due     time.Time // zero if the timer is not set
}

// Start fills the reserve and begins to check the depot. Until then the Manager
// only measures it.
func (m *Manager) Start() error {
	m.monitor.mu.Lock()
	m.monitor.started = true
	m.monitor.mu.Unlock()
	_, err := m.check()
	return err
}

// Close ends the checks. The reserve and the images' ceilings stay.
func (m *Manager) Close() {
	m.monitor.checking.Lock()
	defer m.monitor.checking.Unlock()
	m.monitor.mu.Lock()
	defer m.monitor.mu.Unlock()
	m.monitor.started = false
	clear(m.monitor.watched)
}

// Watch gives the disk its share of the depot's room from now until Remove. It
// calls report, in a new goroutine, with each error that Health comes to return.
func (d *Disk) Watch(report func(error)) {
	if !d.isImage() {
		return // The depot's own filesystem refuses what it cannot store.
	}
	d.mu.Lock()
	d.report = report
	d.offerAllRoom() // The room may have changed since the disk was made.
	within := d.inodeInterval()
	d.mu.Unlock()

	m := d.manager
	m.monitor.mu.Lock()
	m.monitor.watched[d] = struct{}{}
	m.monitor.mu.Unlock()
	if last := m.last.Load(); last != nil {
		within = min(within, last.interval())
	}
	m.checkWithin(within)
}

func (m *Manager) forget(d *Disk) {
	m.monitor.mu.Lock()
	defer m.monitor.mu.Unlock()
	delete(m.monitor.watched, d)
}

func (e *estimate) interval() time.Duration { return timeToUse(e.room, writeRate) }

// timeToUse returns how long an amount lasts at a rate per second, up to maxInterval.
func timeToUse(amount, rate int64) time.Duration {
	return time.Duration(min(float64(amount)/float64(rate), maxInterval.Seconds()) * float64(time.Second))
}

// checkWithin brings the next check forward, but never puts it off.
func (m *Manager) checkWithin(wait time.Duration) {
	mon := &m.monitor
	mon.mu.Lock()
	defer mon.mu.Unlock()
	wait = max(wait, minInterval, time.Duration(len(mon.watched))*intervalPerImage)
	due := time.Now().Add(wait)
	if len(mon.watched) == 0 || !mon.due.IsZero() && mon.due.Before(due) {
		return
	}
	if mon.timer != nil {
		mon.timer.Stop()
	}
	mon.due, mon.timer = due, time.AfterFunc(wait, func() {
		mon.mu.Lock()
		mon.due = time.Time{}
		mon.mu.Unlock()
		if _, err := m.check(); err != nil {
			m.opts.Log.Warn("failed to check the depot's space", "error", err)
			m.checkWithin(maxInterval)
		}
	})
}

// check measures the depot, and adjusts the reserve and the ceilings to it.
func (m *Manager) check() (*estimate, error) {
	m.monitor.checking.Lock()
	defer m.monitor.checking.Unlock()
	m.monitor.mu.Lock()
	started, disks := m.monitor.started, slices.Collect(maps.Keys(m.monitor.watched))
	m.monitor.mu.Unlock()

	// The images come first. What is written back meanwhile then counts twice,
	// where in the other order it would not count at all.
	var pending int64
	uses, claims := make([]use, len(disks)), make([]claim, len(disks))
	for i, d := range disks {
		uses[i], claims[i] = d.measure()
		pending += uses[i].pending
	}
	now, err := m.space()
	if err != nil {
		return nil, err
	}
	held := m.opts.Reserve.Size()
	reserved, room := plan(now.size, now.available+held-pending)
	if asked := m.writesExpected.Swap(false); pending == 0 && !asked {
		// Whatever filled the depot may still be writing, so give up nothing early.
		reserved = max(reserved, held)
	}
	e := &estimate{space: now, room: room, at: time.Now(), images: len(disks)}
	if started {
		next := e.interval()
		for i, grant := range share(room, claims) {
			next = min(next, disks[i].adjust(uses[i], grant))
		}
		// Only now, so that no image can claim what the reserve gives up.
		e.available += m.resizeReserve(held, reserved)
		if e.scarce() {
			writeBack(disks, uses, e.available)
		}
		m.checkWithin(next)
	}
	m.publish(e)
	return e, nil
}

// resizeReserve returns how many bytes it has freed.
func (m *Manager) resizeReserve(held, wanted int64) int64 {
	err := m.opts.Reserve.Resize(wanted)
	if err != nil && !m.reserveShort {
		m.opts.Log.Warn("failed to set space aside in the depot", "error", err)
	}
	m.reserveShort = err != nil
	return held - m.opts.Reserve.Size()
}

// writeBack has images claim space for what they hold before another program
// takes it. An image that would fail is better left in memory, because space
// may be freed before the kernel writes it.
func writeBack(disks []*Disk, uses []use, available int64) {
	for i, d := range disks {
		if u := uses[i]; u.pending > 0 && u.pending <= available {
			available -= u.pending
			d.startSync(u)
		}
	}
}

func (m *Manager) publish(e *estimate) {
	last := m.last.Swap(e)
	if wasFull := last != nil && last.full(); e.full() && !wasFull {
		m.opts.Log.Warn("the depot is full", "path", m.opts.Depot)
	} else if wasFull && !e.full() {
		m.opts.Log.Info("the depot has room again", "path", m.opts.Depot)
	}
}
