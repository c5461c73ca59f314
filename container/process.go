package container

import (
	"context"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/proto"
)

// DoExec starts a process.
func (h hooks) DoExec(req *proto.ExecRequest, res *proto.ExecResponse) error {
	id, err := h.start(func(ctx context.Context, id uint32) error {
		job, err := h.c.machine.Jobs().Exec(ctx, id, h.c.withDefaults(supervisor.Process{
			Request: req, Log: req.GetLog(),
			Accepted: func() error {
				err := h.c.host.provider.UseFeature(feature.Processes)
				if err == nil && req.GetLog() {
					err = h.c.host.provider.UseFeature(feature.Logs)
				}
				return err
			},
		}))
		if err == nil && job.Pid() != 0 && h.peer.Features().Has(feature.ProcessIDs) {
			res.Pid = new(job.Pid())
		}
		return err
	})
	res.JobId = &id
	return err
}

var attachFields = [...]protowire.Number{supervisor.Stdout: 1, supervisor.Stderr: 2}

// DoAttach sends a job's output from the given offsets, and then how it ended.
func (h hooks) DoAttach(req *proto.AttachRequest, res *proto.AttachResponse) error {
	job, err := h.readJob(req.GetJobId())
	if err != nil {
		return err
	}
	from := supervisor.From{Stdout: req.GetStdoutOffset(), Stderr: req.GetStderrOffset(), Tail: true, NoWait: req.GetNoWait(), InPlace: true}
	exit, err := job.Follow(h.peer.Wait(), from, func(chunk supervisor.Chunk) error {
		return h.sendChunk(&proto.AttachResponse{Offset: &chunk.Offset}, attachFields[chunk.Stream], chunk)
	})
	switch {
	case errors.Is(err, supervisor.ErrRunning):
		res.Running = new(true)
		return nil
	case err != nil && req.GetKeep():
		return err
	case err != nil:
		return job.fail(err)
	case !req.GetKeep():
		job.finish = job.Deliver()
	}
	res.Exit = exit.ToWire(h.peer.Features())
	return nil
}

// DoInput feeds a process's standard input, as fast as it reads. That may take
// for ever, so it does not hold up a Pause: it goes on after the Resume.
func (h hooks) DoInput(req *proto.InputRequest, res *proto.InputResponse) error {
	job, err := h.c.machine.Jobs().Job(req.GetJobId())
	if err != nil {
		return err
	}
	if err := h.c.requireUnpaused(); err != nil {
		return err
	}
	closed, err := job.Input(h.peer.Wait(), req.GetData(), req.GetClose())
	res.Closed = &closed
	return err
}

// DoResize changes the size of a process's terminal.
func (h hooks) DoResize(req *proto.ResizeRequest, _ *proto.ResizeResponse) error {
	return h.control(req.GetJobId(), func(job *supervisor.Job) error {
		return job.Resize(h.peer.Wait(), req.GetTerminal().GetRows(), req.GetTerminal().GetColumns())
	})
}

// DoSignal signals one job.
func (h hooks) DoSignal(req *proto.SignalRequest, _ *proto.SignalResponse) error {
	return h.control(req.GetJobId(), func(job *supervisor.Job) error {
		return job.Signal(h.peer.Wait(), req.GetSignal(), req.GetGroup())
	})
}

// control has init act on a job, and keeps a Pause out until it has.
func (h hooks) control(id uint32, act func(*supervisor.Job) error) error {
	job, err := h.c.machine.Jobs().Job(id)
	if err != nil {
		return err
	}
	h.c.starting.RLock()
	if h.c.state() == active {
		defer h.c.starting.RUnlock()
		return act(job)
	}
	// A stopped container cannot be paused. It may still be frozen, and the Stop
	// that will thaw it needs the lock first.
	err = h.c.requireUnpaused()
	h.c.starting.RUnlock()
	if err != nil {
		return err
	}
	return act(job)
}

// requireUnpaused refuses a request that init must act on. A frozen init would
// leave it unanswered, and carry it out after the Resume.
func (c *instance) requireUnpaused() error {
	if s := c.snapshot(); state(s.State) == paused {
		return wrongState(s, active)
	}
	return nil
}
