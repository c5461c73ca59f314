package appfiles

import (
	"sync"
	"time"

	"github.com/warden/warden/internal/fault"
)

// lockPatience covers the moment between a holder's exit and the server's noticing it.
const lockPatience = 200 * time.Millisecond

// locks maps an app to a channel that closes when its lock is released.
type locks struct{ held sync.Map }

// Lock fails unless the app's lock is free. Nothing but other calls of Lock heeds it.
func (s *Store) Lock(app string) (unlock func(), err error) {
	if err := checkNames(app); err != nil {
		return nil, err
	}
	released, late := make(chan struct{}), time.After(lockPatience)
	for {
		other, taken := s.locks.held.LoadOrStore(app, released)
		if !taken {
			return func() { s.locks.held.Delete(app); close(released) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-late:
			return nil, fault.WrongState.Errorf("another client holds the app's lock")
		}
	}
}
