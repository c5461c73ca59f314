package machine

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTeardownIsRepeatedUntilItWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTeardownQueue(slog.New(slog.DiscardHandler))
		var attempts atomic.Int32
		<-q.add("id", func(context.Context) error {
			if attempts.Add(1) < 5 {
				return errors.New("busy")
			}
			return nil
		})
		if first := attempts.Load(); first != 1 || !q.close(t.Context()) || attempts.Load() != 5 {
			t.Errorf("add waited for %d attempts, and close for %d", first, attempts.Load())
		}
	})
}

func TestFullBacklogDelaysDestroyButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTeardownQueue(slog.New(slog.DiscardHandler))
		for range maxBacklog {
			q.add("id", func(ctx context.Context) error { <-ctx.Done(); return nil })
		}
		synctest.Wait()
		began := time.Now()
		if q.throttle(); time.Since(began) != backlogPatience {
			t.Errorf("throttle took %v on the fake clock", time.Since(began))
		}
		expired, cancel := context.WithCancel(t.Context())
		if cancel(); q.close(expired) {
			t.Error("close claims that hung teardowns have finished")
		}
	})
}
