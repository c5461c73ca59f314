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
		_, err := h.c.machine.Jobs().Exec(ctx, id, supervisor.Process{
			Request: req, Env: h.c.machine.Image().Env, Dir: h.c.machine.Image().Dir,
			Accepted: func() error { return h.c.host.provider.UseFeature(feature.Processes) },
		})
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
	if errors.Is(err, supervisor.ErrRunning) {
		res.Running = new(true)
		return nil
	} else if err != nil {
		return job.fail(err)
	}
	job.final = !req.GetKeep()
	res.Exit = &proto.ExitStatus{TimedOut: &exit.TimedOut}
	if exit.Signal != 0 {
		res.Exit.Signal = &exit.Signal
	} else {
		res.Exit.Code = new(exit.Status())
	}
	return nil
}

// DoInput feeds a process's standard input, as fast as it reads.
func (h hooks) DoInput(req *proto.InputRequest, res *proto.InputResponse) error {
	job, err := h.c.machine.Jobs().Job(req.GetJobId())
	if err != nil {
		return err
	}
	closed, err := job.Input(h.peer.Wait(), req.GetData(), req.GetClose())
	res.Closed = &closed
	return err
}

// DoResize changes the size of a process's terminal.
func (h hooks) DoResize(req *proto.ResizeRequest, _ *proto.ResizeResponse) error {
	job, err := h.c.machine.Jobs().Job(req.GetJobId())
	if err != nil {
		return err
	}
	return job.Resize(h.peer.Wait(), req.GetTerminal().GetRows(), req.GetTerminal().GetColumns())
}

// DoSignal signals one job.
func (h hooks) DoSignal(req *proto.SignalRequest, _ *proto.SignalResponse) error {
	job, err := h.c.machine.Jobs().Job(req.GetJobId())
	if err != nil {
		return err
	}
	return job.Signal(h.peer.Wait(), req.GetSignal(), req.GetGroup())
}
