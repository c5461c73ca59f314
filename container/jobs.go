package container

import (
	"context"

	"github.com/warden/warden/internal/depot"
	"github.com/warden/warden/internal/supervisor"
	"github.com/warden/warden/proto"
)

// A scriptRequest is a Spawn or a Run.
type scriptRequest interface {
	GetScript() string
	GetPrivileged() bool
	GetRlimits() *proto.ResourceLimits
	GetDiscardOutput() bool
	GetLogTag() string
}

// DoSpawn starts a job.
func (h hooks) DoSpawn(req *proto.SpawnRequest, res *proto.SpawnResponse) error {
	id, _, err := h.spawn(req, false)
	res.JobId = &id
	return err
}

// DoRun starts a job and waits for it.
func (h hooks) DoRun(req *proto.RunRequest, res *proto.RunResponse) error {
	_, job, err := h.spawn(req, true)
	if err != nil {
		return err
	}
	res.ExitStatus, res.Info, err = h.collect(job)
	return err
}

func (h hooks) spawn(req scriptRequest, attached bool) (uint32, *supervisor.Job, error) {
	return h.start(func(ctx context.Context, id uint32) (*supervisor.Job, error) {
		return h.jobs.Spawn(ctx, id, supervisor.Script{
			Text: req.GetScript(), Privileged: req.GetPrivileged(), Rlimits: req.GetRlimits(),
			Discard: req.GetDiscardOutput(), LogTag: req.GetLogTag(), Attached: attached,
		})
	})
}

// start gives a job an id and starts it, unless the container is no longer active.
func (h hooks) start(launch func(context.Context, uint32) (*supervisor.Job, error)) (uint32, *supervisor.Job, error) {
	h.starting.RLock()
	defer h.starting.RUnlock()
	if err := h.require(depot.Active); err != nil {
		return 0, nil, err
	}
	id, err := h.host.jobIDs.Next()
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := kernelContext()
	defer cancel()
	job, err := launch(ctx, id)
	if err == nil {
		h.hold(job)
	}
	return id, job, err
}

// await finds a job for a request that will read its output.
func (h hooks) await(id uint32) (*supervisor.Job, error) {
	job, err := h.jobs.Job(id)
	if err == nil {
		h.hold(job)
	}
	return job, err
}

// hold keeps a job's output readable until the reply is sent, even past Destroy.
func (h hooks) hold(job *supervisor.Job) {
	release := job.Hold()
	h.peer.Finally(func(bool) { release() })
}

// forgetOnDelivery has a job forgotten once the client has its result.
func (h hooks) forgetOnDelivery(job *supervisor.Job) {
	h.peer.Finally(func(delivered bool) {
		if delivered {
			job.Forget()
		}
	})
}
