package container

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/proto"
)

const (
	// Fields of both LinkResponse and RunResponse.
	stdoutField, stderrField protowire.Number = 2, 3
	streamDataField          protowire.Number = 2

	// maxLinkOutput keeps a reply within the 2 GiB of a protobuf message.
	maxLinkOutput = 2000 << 20
)

// A reading is a job whose output a request reads.
type reading struct {
	*supervisor.Job
	// finish is set once the reply is known to tell how the job ended.
	finish func(delivered bool)
}

// read keeps a job's output readable until the reply is sent, even past Destroy,
// and has the job forgotten once the client has its result.
func (h hooks) read(job *supervisor.Job) *reading {
	r, release := &reading{Job: job}, job.Hold()
	h.peer.Finally(func(delivered bool) {
		if release(); r.finish != nil {
			r.finish(delivered)
		}
	})
	return r
}

func (h hooks) readJob(id uint32) (*reading, error) {
	job, err := h.c.machine.Jobs().Job(id)
	if err != nil {
		return nil, err
	}
	return h.read(job), nil
}

// fail returns err. A job whose output was lost is forgotten: asking again would
// not bring the output back, and the job may be what fills the disk.
func (r *reading) fail(err error) error {
	if errors.Is(err, supervisor.ErrOutputLost) {
		r.Forget()
	}
	return err
}

// DoLink waits for a job and returns all its output.
func (h hooks) DoLink(req *proto.LinkRequest, res *proto.LinkResponse) error {
	job, err := h.readJob(req.GetJobId())
	if err != nil {
		return err
	}
	res.ExitStatus, res.Exit, res.Info, err = h.collect(job)
	return err
}

// collect waits for a job. Its output goes from the spool straight into the reply.
func (h hooks) collect(job *reading) (*uint32, *proto.ExitStatus, *proto.InfoResponse, error) {
	exit, err := job.Wait(h.peer.Wait())
	if err != nil {
		return nil, nil, nil, err
	}
	stdout, stderr, done, err := job.Output()
	if err != nil {
		return nil, nil, nil, job.fail(err)
	}
	h.peer.Finally(func(bool) { done() })
	if size := stdout.Size() + stderr.Size(); size > maxLinkOutput {
		return nil, nil, nil, fault.Exhausted.Of(fault.Job).New(fmt.Sprintf("the job's output of %d bytes does not fit in one reply", size), "Spawn the job and Stream it")
	}
	h.peer.Append(stdoutField, stdout)
	h.peer.Append(stderrField, stderr)
	return h.result(job, exit)
}

// DoStream sends a job's output as it comes, and then its status.
func (h hooks) DoStream(req *proto.StreamRequest, res *proto.StreamResponse) error {
	job, err := h.readJob(req.GetJobId())
	if err != nil {
		return err
	}
	exit, err := job.Follow(h.peer.Wait(), supervisor.From{InPlace: true}, func(chunk supervisor.Chunk) error {
		return h.sendChunk(&proto.StreamResponse{Name: new(chunk.Stream.String())}, streamDataField, chunk)
	})
	if err != nil {
		return job.fail(err)
	}
	res.ExitStatus, res.Exit, res.Info, err = h.result(job, exit)
	return err
}

func (h hooks) sendChunk(frame proto.Payload, field protowire.Number, chunk supervisor.Chunk) error {
	if chunk.File != nil {
		return h.peer.SendFile(frame, field, chunk.File, int64(chunk.Offset), chunk.Size)
	}
	return h.peer.SendWith(frame, field, chunk.Data)
}

func (h hooks) result(job *reading, exit supervisor.Exit) (*uint32, *proto.ExitStatus, *proto.InfoResponse, error) {
	info, err := h.c.info(h.peer.Features())
	if err != nil {
		return nil, nil, nil, err
	}
	job.finish = job.Deliver()
	return new(exit.Status()), exit.Details(h.peer.Features()), info, nil
}
