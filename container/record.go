package container

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warden/warden/internal/storage/depot"
)

// A snapshotStore keeps one container's snapshot for the next server.
type snapshotStore interface {
	Save(*depot.Snapshot) error
	DeleteSnapshot() error
}

// An edit changes a copy of a snapshot, or refuses to. It must not change the
// elements of the snapshot's slices, which readers share.
type edit func(*depot.Snapshot) error

func noEdit(*depot.Snapshot) error { return nil }

// together returns the edit that makes both, or neither.
func together(first, second edit) edit {
	return func(s *depot.Snapshot) error { return cmp.Or(first(s), second(s)) }
}

// A record is a container's snapshot in memory, and keeps the stored one in step.
type record struct {
	// current is replaced as a whole, so readers need no lock.
	current atomic.Pointer[depot.Snapshot]

	mu    sync.Mutex // guards stores to current, the stored snapshot and unsaved
	store snapshotStore
	// unsaved means that the stored snapshot is behind the current one.
	unsaved bool
}

func (r *record) open(store snapshotStore, s *depot.Snapshot) {
	r.store = store
	r.current.Store(s)
}

// commit makes an edit that a request asks for. If it cannot be stored, nothing changes.
func (r *record) commit(e edit) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.current.Load()
	next := *old
	if err := e(&next); err != nil {
		return err
	}
	switch {
	case state(next.State).stored():
		if err := r.store.Save(&next); err != nil {
			return err
		}
	case state(old.State).stored():
		if err := r.store.DeleteSnapshot(); err != nil {
			return fmt.Errorf("delete the container's snapshot: %w", err)
		}
	}
	r.current.Store(&next)
	r.unsaved = false
	return nil
}

// note makes an edit for something that has already happened, so clients see it
// even if it cannot be stored. It reports whether the edit was accepted, and any
// failure to store it, which flush can repair.
func (r *record) note(e edit) (accepted bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := *r.current.Load()
	if e(&next) != nil {
		return false, nil
	}
	r.current.Store(&next)
	r.unsaved = true
	return true, r.flushLocked()
}

// flush tries again to store what note could not.
func (r *record) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.flushLocked()
}

func (r *record) flushLocked() error {
	if s := r.current.Load(); r.unsaved && state(s.State).stored() {
		if err := r.store.Save(s); err != nil {
			return err
		}
	}
	r.unsaved = false
	return nil
}

// note is [record.note] with a failure to store only logged.
func (c *instance) note(e edit) (accepted bool) {
	accepted, err := c.record.note(e)
	c.warn("save the snapshot", err)
	return accepted
}
