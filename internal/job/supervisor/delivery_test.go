package supervisor

import (
	"errors"
	"testing"
	"testing/synctest"
)

func TestLookupLearnsHowADeliveryEnded(t *testing.T) {
	for delivered, want := range map[bool]error{true: ErrNoSuchJob, false: nil} {
		synctest.Test(t, func(t *testing.T) {
			s := &Supervisor{opts: Options{Dir: t.TempDir()}, open: t.Context(), jobs: map[uint32]*Job{}}
			j := s.newJob(1, spec{})
			j.markStarted(nil)
			close(j.done)
			s.jobs[j.id] = j

			finish := j.Deliver()
			found := make(chan error, 1)
			go func() {
				_, err := s.Job(j.id)
				found <- err
			}()
			synctest.Wait()
			finish(delivered)
			if err := <-found; !errors.Is(err, want) {
				t.Errorf("delivered %v: got %v, want %v", delivered, err, want)
			}
			s.cleanups.Wait()
		})
	}
}
