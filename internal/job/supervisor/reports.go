package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/initwire"
	"github.com/warden/warden/internal/kernel/seccomp"
)

// maxReport is as much of a report as is read. All of today's fields fit.
const maxReport = 256

var (
	errOutOfTurn = errors.New("a message out of turn")
	filter       = sync.OnceValues(seccomp.Filter)
)

// run listens to init for as long as both are there.
func (s *Supervisor) run() {
	err := s.readReports()
	if s.open.Err() != nil {
		return
	}
	s.opts.Log.Debug("lost warden-init", "error", err)
	if s.opts.OnInitExit != nil {
		s.opts.OnInitExit()
	}
	s.lose(ErrInitGone)
	for _, j := range s.all() {
		if isClosed(j.started) {
			j.end(Exit{Lost: true}, 0)
		} else {
			j.abandon(ErrInitGone)
		}
	}
}

func (s *Supervisor) readReports() (err error) {
	if s.link, err = s.dial(); err != nil {
		return err
	}
	hangUp := func() { _ = s.link.conn.Close() }
	defer hangUp()
	defer context.AfterFunc(s.open, hangUp)()

	buffer := make([]byte, maxReport)
	if err := s.greet(buffer); err != nil {
		return err
	}
	if s.refusal != nil {
		// Its reports cannot be relied on, but its death still matters.
		s.opts.Log.Error("the container's jobs are out of reach", "error", s.refusal)
		close(s.ready)
		for err == nil {
			_, err = s.link.conn.Read(buffer)
		}
		return err
	}
	if err := s.catchUp(buffer); err != nil {
		return err
	}
	for {
		report, err := s.link.receive(buffer)
		if err == nil {
			err = s.handle(report)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Supervisor) greet(buffer []byte) error {
	ours := feature.Policy(s.opts.Features, feature.Init)
	program, err := filter()
	if err != nil {
		s.refusal = err
		return nil
	}
	hello := &initwire.Hello{Supported: toMask(ours.Supported), Required: toMask(ours.Required), Filter: program}
	if err := s.link.send(s.open, hello); err != nil {
		return err
	}
	report, err := s.link.receive(buffer)
	if err != nil {
		return err
	}
	welcome, ok := report.(*initwire.Welcome)
	switch {
	case !ok:
		return errOutOfTurn
	case welcome.Errno != 0:
		s.refusal = fault.Advise(fmt.Errorf("load the seccomp filter: %w", welcome.Errno), "use a kernel built with CONFIG_SECCOMP_FILTER")
		return nil
	}
	s.ceiling.hard = welcome.Hard
	theirs := feature.Offer{Supported: fromMask(welcome.Supported), Required: fromMask(welcome.Required)}
	s.features, s.refusal = feature.Negotiate(feature.Server, ours, feature.Init, theirs)
	return nil
}

// catchUp reconciles the directory's jobs with init's.
func (s *Supervisor) catchUp(buffer []byte) error {
	running := map[*Job]bool{}
	for {
		report, err := s.link.receive(buffer)
		if err != nil {
			return err
		}
		switch m := report.(type) {
		case *initwire.Running:
			running[s.find(m.Job)] = true
		case *initwire.Status:
			s.handleStatus(m)
		case *initwire.Exited:
			s.exited(m)
		case *initwire.CaughtUp:
			var ending []*Job
			for _, j := range s.all() {
				if running[j] {
					continue
				}
				// Init never got the request of a job that it does not know.
				if ending = append(ending, j); j.end(Exit{Lost: true}, 0) {
					go j.forgetOnceDone()
				}
			}
			go s.becomeReady(ending)
			return nil
		default:
			return errOutOfTurn
		}
	}
}

func (s *Supervisor) becomeReady(ending []*Job) {
	for _, j := range ending {
		<-j.done
	}
	close(s.ready)
}

func (s *Supervisor) handle(report initwire.Message) error {
	switch m := report.(type) {
	case *initwire.Started:
		if j := s.find(m.Job); j != nil {
			j.handleStarted(m)
		}
	case *initwire.Output:
		if j := s.find(m.Job); j != nil {
			j.wakeFollowers()
		}
	case *initwire.Exited:
		s.exited(m)
	case *initwire.Status:
		s.handleStatus(m)
	case *initwire.Done:
		s.answer(m.Seq, m.Errno)
	default:
		return errOutOfTurn
	}
	return nil
}

func (s *Supervisor) exited(m *initwire.Exited) {
	exit := Exit{Code: uint32(m.Code), Signal: uint32(m.Signal), TimedOut: m.TimedOut, OutputExceeded: m.OutputExceeded}
	if j := s.find(m.Job); j != nil && j.end(exit, m.SpoolErrno) {
		return
	}
	// An earlier server stored this status or delivered it. Init has no more of
	// those than it can have jobs.
	if s.stale++; s.stale <= 2*MaxJobs {
		s.release(m.Job)
	}
}

func toMask(features compat.Features) (mask initwire.Mask) {
	for id := range features {
		mask |= 1 << id
	}
	return mask
}

func fromMask(mask initwire.Mask) compat.Features {
	features := compat.Features{}
	for id := compat.ID(1); id <= compat.MaxID; id++ {
		if mask&(1<<id) != 0 {
			features[id] = "unknown"
		}
	}
	return feature.InInit().Intersect(features).Union(features)
}
