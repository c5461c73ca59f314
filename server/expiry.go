package server

import "time"

// clockCheck bounds how late an expiry is when the clock is set forward or the
// host has slept, neither of which a timer notices.
const clockCheck = time.Minute

// schedule sets the timer for a container's expiry, which is at least atLeast
// away. The caller holds r.mu.
func (r *registry) schedule(e *entry, atLeast time.Duration) {
	if e.expiryTimer != nil {
		e.expiryTimer.Stop()
	}
	if e.expiryTimer, e.scheduled = nil, e.Expiry(); e.scheduled.IsZero() || e.Destroyed() {
		return
	}
	e.expiryTimer = time.AfterFunc(max(atLeast, min(time.Until(e.scheduled), clockCheck)), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.reaper != nil {
			r.expire(e)
		}
	})
}

// expire carries out a container's expiry in the background, if it is due. The
// caller holds the registry's lock.
func (s *Server) expire(e *entry) {
	s.busy.Go(func() {
		var wait time.Duration
		if err := e.Expire(); err != nil {
			s.log.Warn("failed to carry out an expiry", "handle", e.Handle(), "error", err)
			wait = reapRetry
		}
		r := s.registry
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.lookUp(e.Handle()) == e {
			r.schedule(e, wait)
		}
	})
}
