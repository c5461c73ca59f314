package supervisor

import (
	"slices"
	"time"
)

// deliveryTime is how long a reply that its client is slow to read holds up
// other requests about the job. They then proceed as if they had come first.
const deliveryTime = 2 * time.Second

// Deliver is called just before the job's result is written to a client, and
// finish when the write is over. If it succeeded the job is forgotten.
//
// The client may have read the reply and asked again before finish runs. The job
// cannot be forgotten sooner, because the write may fail. So until then
// [Supervisor.Job] waits to learn which it was.
func (j *Job) Deliver() (finish func(delivered bool)) {
	over := make(chan struct{})
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	j.deliveries = append(j.deliveries, over)
	return func(delivered bool) {
		if delivered {
			j.Forget()
		}
		j.s.mu.Lock()
		defer j.s.mu.Unlock()
		j.deliveries = slices.DeleteFunc(j.deliveries, func(c chan struct{}) bool { return c == over })
		close(over)
	}
}

// awaitDeliveries waits for the deliveries that have begun by now.
func (j *Job) awaitDeliveries() {
	j.s.mu.Lock()
	deliveries := slices.Clone(j.deliveries)
	j.s.mu.Unlock()
	if len(deliveries) == 0 {
		return
	}
	tooSlow := time.After(deliveryTime)
	for _, over := range deliveries {
		select {
		case <-over:
		case <-tooSlow:
			return
		}
	}
}
