package container

import (
	"cmp"
	"math"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

// AroundStartMain keeps changes and jobs out, and makes a Stop wait for the process.
func (h hooks) AroundStartMain(_ *proto.StartMainRequest, _ *proto.StartMainResponse, next func() error) error {
	return h.c.exclusively(func() error {
		h.c.starting.Lock()
		defer h.c.starting.Unlock()
		return next()
	})
}

// DoStartMain records a main process and then starts it. After a crash in between,
// the next server finds a main process that is lost, and stops the container.
func (h hooks) DoStartMain(req *proto.StartMainRequest, res *proto.StartMainResponse) error {
	c := h.c
	if err := c.require(active); err != nil {
		return err
	}
	if c.snapshot().Main != nil {
		return fault.AlreadyExists.Of(fault.Job).Errorf("the container has a main process already")
	}
	main, err := c.parseMain(req)
	if err != nil {
		return err
	}
	// After a power cut the process runs again, and needs the files that it was given.
	if c.exported.Keep {
		if err := c.machine.SyncFiles(); err != nil {
			return err
		}
	}
	if err := c.record.commit(setMain(main)); err != nil {
		return err
	}
	recordJob, err := c.startMain(false)
	if err != nil {
		c.note(setMain(nil))
		return err
	}
	c.note(recordJob)
	c.followMain()
	c.reviewServing()
	res.JobId = &c.snapshot().Main.Job
	return c.record.flush()
}

func setMain(main *depot.Main) edit {
	return func(s *depot.Snapshot) error { s.Main = main; return nil }
}

func (c *instance) parseMain(req *proto.StartMainRequest) (*depot.Main, error) {
	launch := &proto.LaunchRequest{
		Entrypoint: req.Entrypoint, Args: req.Args, Env: req.Env, Dir: req.Dir, User: req.User,
		Restart: req.Restart, MaxRestarts: req.MaxRestarts, StopSignal: req.StopSignal,
		Health: &proto.LaunchRequest_HealthCheck{Command: new("")},
	}
	image := c.machine.Image()
	if err := cmp.Or(checkLaunch(launch), image.CheckConfig()); err != nil {
		return nil, err
	}
	main, err := resolveMain(launch, image.Config)
	if err == nil && req.Check != nil {
		main.Health, err = parsePortCheck(req.Check)
	}
	return main, err
}

func parsePortCheck(check *proto.StartMainRequest_PortCheck) (*depot.HealthCheck, error) {
	port, err := parsePort(check.GetPort())
	if err != nil {
		return nil, err
	}
	if max(check.GetIntervalMs(), check.GetTimeoutMs(), check.GetStartPeriodMs(), check.GetStartIntervalMs()) > uint64(maxHealthTime.Milliseconds()) {
		return nil, fault.Invalid.Errorf("a health check's times can be %v at most", maxHealthTime)
	}
	duration := func(milliseconds uint64) time.Duration { return time.Duration(milliseconds) * time.Millisecond }
	return &depot.HealthCheck{
		Port: port, Path: depot.Text(check.GetPath()), Retries: check.GetRetries(), EndAfter: check.GetEndAfter(),
		Interval: duration(check.GetIntervalMs()), Timeout: duration(check.GetTimeoutMs()),
		StartPeriod: duration(check.GetStartPeriodMs()), StartInterval: duration(check.GetStartIntervalMs()),
	}, nil
}

func parsePort(number uint32) (uint16, error) {
	if number == 0 || number > math.MaxUint16 {
		return 0, fault.Invalid.Of(fault.Port).Errorf("port %d is out of range: want 1 to 65535", number)
	}
	return uint16(number), nil
}
