package container

import (
	"context"
	"time"

	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/proto"
)

// startTimeout bounds the start of a job, which is never cut short because its client left.
const startTimeout = 30 * time.Second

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
	id, err := h.start(func(ctx context.Context, id uint32) error {
		_, err := h.c.machine.Jobs().Spawn(ctx, id, script(req, false))
		return err
	})
	res.JobId = &id
	return err
}

// DoRun starts a job and waits for it.
func (h hooks) DoRun(req *proto.RunRequest, res *proto.RunResponse) error {
	var awaited *reading
	_, err := h.start(func(ctx context.Context, id uint32) error {
		job, err := h.c.machine.Jobs().Spawn(ctx, id, script(req, true))
		if err == nil {
			awaited = h.read(job) // before a Destroy can come
		}
		return err
	})
	if err != nil {
		return err
	}
	res.ExitStatus, res.Exit, res.Info, err = h.collect(awaited)
	return err
}

func script(req scriptRequest, attached bool) supervisor.Script {
	return supervisor.Script{
		Text: req.GetScript(), Privileged: req.GetPrivileged(), Rlimits: req.GetRlimits(),
		Discard: req.GetDiscardOutput(), LogTag: req.GetLogTag(), Attached: attached,
	}
}

// start gives a job an id and starts it, unless the container is no longer active.
func (h hooks) start(launch func(ctx context.Context, id uint32) error) (uint32, error) {
	h.c.starting.RLock()
	defer h.c.starting.RUnlock()
	if err := h.c.require(active); err != nil {
		return 0, err
	}
	if h.c.charge != nil {
		h.c.machine.Jobs().LimitJobs(maxOwnersJobs)
	}
	id, err := h.c.host.provider.NextJobID()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	return id, launch(ctx, id)
}
