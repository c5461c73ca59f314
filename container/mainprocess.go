package container

import (
	"context"
	"errors"
	"net/netip"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/job/supervisor"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/proto"
)

var supervisedAs = map[depot.Restart]supervisor.RestartPolicy{
	depot.RestartNo: supervisor.RestartNever, depot.RestartOnFailure: supervisor.RestartOnFailure, depot.RestartAlways: supervisor.RestartAlways,
}

// startMain starts the container's main process, if it has one, and returns the
// edit that records its job. The container is not active until that is committed,
// so after a crash in between the next server ends the process. The caller must
// see to it that followMain comes next.
func (c *instance) startMain(attached bool) (edit, error) {
	main := c.snapshot().Main
	if main == nil {
		return noEdit, nil
	}
	id, err := c.host.provider.NextJobID()
	if err != nil {
		return nil, err
	}
	process := mainProcess(main, attached)
	if h := main.Health; h != nil && h.Port != 0 {
		_, address := c.machine.Addresses() // An app that listens only on loopback cannot serve.
		process.Main.Health.Address = netip.AddrPortFrom(address, h.Port)
	}
	process.Accepted = func() error {
		use := c.host.provider.UseFeature
		return errors.Join(use(feature.Processes), use(feature.Supervision), use(feature.Logs))
	}
	c.main.id.Store(id)
	c.main.seen.Store(&supervisor.Status{})
	c.machine.ExpectWrites()
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if _, err := c.machine.Jobs().Exec(ctx, id, process); err != nil {
		return nil, err
	}
	return editMain(func(m *depot.Main) { m.Job, m.LastExit, m.StaysStopped = id, nil, false }), nil
}

func mainProcess(main *depot.Main, attached bool) supervisor.Process {
	request := &proto.ExecRequest{
		Argv: untexts(main.Argv), Env: untexts(main.Env), User: new(string(main.User)), Dir: new(string(main.Dir)), Stdin: &attached,
	}
	if size := main.Terminal; size != nil {
		// A shell on a terminal lives on, for whoever attaches later.
		request.Terminal, request.Stdin = &proto.TerminalSize{Rows: &size.Rows, Columns: &size.Columns}, new(true)
	}
	service := &supervisor.Service{
		Restart: supervisedAs[main.Restart], MaxRestarts: main.MaxRestarts, StopSignal: main.StopSignal, AwaitReader: attached,
	}
	if h := main.Health; h != nil {
		service.Health = &supervisor.HealthCheck{
			Argv: untexts(h.Argv), Interval: h.Interval, Timeout: h.Timeout,
			StartPeriod: h.StartPeriod, StartInterval: h.StartInterval, Retries: h.Retries,
			Path: string(h.Path), EndAfter: h.EndAfter,
		}
	}
	return supervisor.Process{Request: request, Main: service}
}

// withDefaults gives a process the environment and directory of the image or, in
// a launched container, those and the user of the main process.
func (c *instance) withDefaults(p supervisor.Process) supervisor.Process {
	main := c.snapshot().Main
	if main == nil {
		image := c.machine.Image()
		p.Env, p.Dir = image.Env, image.WorkingDir
		return p
	}
	p.Env, p.Dir = untexts(main.Env), string(main.Dir)
	if p.Request.GetUser() == "" {
		p.Request = protobuf.CloneOf(p.Request)
		p.Request.User = new(string(main.User))
	}
	return p
}

// editMain returns the edit that changes the record of the main process, if there is one.
func editMain(change func(*depot.Main)) edit {
	return func(s *depot.Snapshot) error {
		if s.Main != nil {
			s.Main = new(*s.Main)
			change(s.Main)
		}
		return nil
	}
}

// afterReboot is the edit of a launched container whose processes the host has
// lost. It is to be active if and only if its restart policy asks for that.
func afterReboot(s *depot.Snapshot) error {
	if s.State = depot.Stopped; s.Main.Restart != depot.RestartNo && !s.Main.StaysStopped {
		s.State, s.Events = depot.Active, nil
	}
	return editMain(func(m *depot.Main) {
		if m.LastExit == nil {
			m.LastExit = &depot.MainExit{Lost: true}
		}
	})(s)
}

// mainToWire describes a main process whose job has the given status.
func mainToWire(main *depot.Main, status supervisor.Status) *proto.MainProcess {
	wire := &proto.MainProcess{
		JobId: &main.Job, Argv: untexts(main.Argv), User: new(string(main.User)),
		State: new(status.State.String()), Restarts: &status.Restarts,
	}
	for policy, recorded := range restartPolicies {
		if recorded == main.Restart {
			wire.Restart = &policy
		}
	}
	if main.Remove {
		wire.Remove = new(true)
	}
	if status.Health != supervisor.HealthNone {
		wire.Health = new(status.Health.String())
	}
	if status.LastExit != nil {
		wire.LastExit = status.LastExit.ToWire(feature.Of(feature.JobDetails))
	}
	return wire
}

// describeMain returns nil for a container that was not launched.
func (c *instance) describeMain(s *depot.Snapshot) *proto.MainProcess {
	if s.Main == nil {
		return nil
	}
	var status supervisor.Status
	if e := s.Main.LastExit; e != nil {
		exit := &supervisor.Exit{Code: e.Code, Signal: e.Signal, OutOfMemory: e.OutOfMemory, Lost: e.Lost}
		status = supervisor.Status{State: supervisor.StateExited, Restarts: e.Restarts, LastExit: exit}
	} else if seen := c.main.seen.Load(); seen != nil {
		status = *seen
	}
	return mainToWire(s.Main, status)
}
