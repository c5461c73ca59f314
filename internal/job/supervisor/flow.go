package supervisor

import (
	"math"

	"github.com/warden/warden/internal/job/initwire"
)

// ackStep is how far readers get before init is told.
const ackStep = initwire.Window / 8

// A follower is one reader's place in the output of a process. The slowest
// follower sets how far the process may run ahead, so that none misses a byte.
type follower struct {
	job *Job
	at  initwire.Offsets // guarded by job.s.mu
}

// join returns nil, which does nothing, for a job that never waits for readers.
func (j *Job) join() *follower {
	if j.Spool != initwire.Flow {
		return nil
	}
	p := &follower{job: j}
	j.s.mu.Lock()
	defer j.s.mu.Unlock()
	if j.followers == nil {
		j.followers = map[*follower]struct{}{}
	}
	j.followers[p] = struct{}{}
	j.reportReaders()
	return p
}

func (p *follower) advance(at initwire.Offsets) {
	if p != nil {
		p.job.s.mu.Lock()
		defer p.job.s.mu.Unlock()
		p.at = at
		p.job.acknowledge()
	}
}

func (p *follower) leave() {
	if p != nil {
		p.job.s.mu.Lock()
		defer p.job.s.mu.Unlock()
		delete(p.job.followers, p)
		p.job.reportReaders()
		p.job.acknowledge()
	}
}

// reportReaders tells init whether a logged process has followers, so that it does
// not wait for one that has gone.
func (j *Job) reportReaders() {
	if !j.Logged {
		return
	}
	go func() {
		j.readersTurn.Lock()
		defer j.readersTurn.Unlock()
		j.s.mu.Lock()
		report := initwire.Readers{Job: j.id, Present: len(j.followers) > 0}
		j.s.mu.Unlock()
		_ = j.s.send(j.s.alive, &report) // fails only if init or the server is gone
	}()
}

// acknowledge tells init what all followers have taken. s.mu must be held.
func (j *Job) acknowledge() {
	if len(j.followers) == 0 || j.ending {
		return
	}
	taken := initwire.Offsets{math.MaxUint64, math.MaxUint64}
	for p := range j.followers {
		taken = initwire.Offsets{min(taken[0], p.at[0]), min(taken[1], p.at[1])}
	}
	if taken[0] < j.acked[0]+ackStep && taken[1] < j.acked[1]+ackStep {
		return
	}
	j.acked = initwire.Offsets{max(taken[0], j.acked[0]), max(taken[1], j.acked[1])}
	// Init takes the highest, so order does not matter. The window bounds how many wait.
	go func(ack initwire.Ack) { _ = j.s.send(j.s.alive, &ack) }(initwire.Ack{Job: j.id, Taken: j.acked})
}
