package container

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/supervisor"
	"github.com/warden/warden/proto"
)

// Fields of both LinkResponse and RunResponse.
const stdoutField, stderrField protowire.Number = 2, 3

// DoLink waits for a job and returns all its output.
func (h hooks) DoLink(req *proto.LinkRequest, res *proto.LinkResponse) error {
	job, err := h.await(req.GetJobId())
	if err != nil {
		return err
	}
	res.ExitStatus, res.Info, err = h.collect(job)
	return err
}

// collect waits for a job. Its output goes from the spool straight into the reply.
func (h hooks) collect(job *supervisor.Job) (*uint32, *proto.InfoResponse, error) {
	exit, err := job.Wait(h.peer.Wait())
	if err != nil {
		return nil, nil, err
	}
	stdout, stderr, done, err := job.Output()
	if err != nil {
		return nil, nil, err
	}
	h.peer.Finally(func(bool) { done() })
	h.peer.Append(stdoutField, stdout)
	h.peer.Append(stderrField, stderr)
	return h.result(job, exit)
}

// DoStream sends a job's output as it comes, and then its status.
func (h hooks) DoStream(req *proto.StreamRequest, res *proto.StreamResponse) error {
	job, err := h.await(req.GetJobId())
	if err != nil {
		return err
	}
	exit, err := job.Follow(h.peer.Wait(), supervisor.From{}, func(stream supervisor.Stream, _ uint64, data []byte) error {
		return h.peer.SendWith(&proto.StreamResponse{Name: new(stream.String())}, streamDataField, data)
	})
	if err != nil {
		return err
	}
	res.ExitStatus, res.Info, err = h.result(job, exit)
	return err
}

const streamDataField protowire.Number = 2

func (h hooks) result(job *supervisor.Job, exit supervisor.Exit) (*uint32, *proto.InfoResponse, error) {
	info, err := h.info(h.peer.Features())
	if err != nil {
		return nil, nil, err
	}
	h.forgetOnDelivery(job)
	return new(exit.Status()), info, nil
}
