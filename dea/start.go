package dea

import (
	"context"
	"errors"
	"fmt"
	"time"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/proto"
)

const (
	// startGrace is how long a half-started container outlives its agent.
	startGrace = 30 * time.Second
	// createLinger is how long a Create that is no longer wanted may go on, so that
	// its container can be destroyed at once instead of being left to the grace time.
	createLinger   = 5 * time.Second
	cleanupTimeout = 30 * time.Second
)

// A launch is one attempt to start an instance.
type launch struct {
	*Instance // nil until the container exists
	agent     *Agent
	app       App
	droplet   *droplet
	// shell is the path of the container's bash, or else of its sh.
	shell string
	// inherited is what the server puts in the environment of a process.
	inherited []string
	stateFile string
	// imageUser is set only for an app that has no droplet.
	imageUser string
}

// Start starts one instance and returns once it is healthy. From then on it runs
// until it is stopped, whatever becomes of the agent. If a step fails or ctx
// ends, the error is a [*StartError] and the container is destroyed.
func (a *Agent) Start(ctx context.Context, app App) (*Instance, error) {
	if err := app.Validate(); err != nil {
		return nil, err
	}
	l := &launch{agent: a, app: app}
	err := l.runSteps(ctx)
	if err == nil {
		return l.Instance, nil
	}
	err.Handle = handles.Of(app.Name, app.Index, 1)
	if l.Instance != nil {
		err.Handle = l.Handle
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err.Output == "" && l.job != 0 {
			err.Output = l.lastOutput(ctx)
		}
		if destroyErr := l.destroy(ctx); destroyErr != nil {
			err.Err = fmt.Errorf("%w (the container could not be destroyed: %v)", err.Err, destroyErr.Error())
		}
	}
	return nil, err
}

func (l *launch) runSteps(ctx context.Context) *StartError {
	var err error
	hasDroplet := !l.app.isImage()
	if !hasDroplet {
		l.droplet = &droplet{}
	} else if l.droplet, err = l.agent.newDroplet(l.app.Droplet, l.app.Checksum); err != nil {
		return &StartError{Step: StepFetch, Err: err}
	}
	ctx, cancel := context.WithCancel(ctx)
	fetched := make(chan struct{})
	var fetchErr error
	go func() {
		defer close(fetched)
		fetchErr = l.droplet.fetch(ctx)
	}()
	defer func() { cancel(); <-fetched }()

	for _, step := range []struct {
		Step
		needed bool
		run    func(context.Context) error
	}{
		{StepCreate, true, l.create},
		{StepNetwork, len(l.app.Egress) > 0, l.openEgress},
		{StepFetch, hasDroplet, func(ctx context.Context) error { l.holdUntil(ctx, fetched); return fetchErr }},
		{StepExtract, hasDroplet, l.extract},
		{StepBeforeStart, l.app.BeforeStart != "", l.hook(l.app.BeforeStart)},
		{StepStart, true, l.startApp},
		{StepHealth, !l.app.NoHealthCheck, l.awaitHealth},
		{StepAfterStart, l.app.AfterStart != "", l.hook(l.app.AfterStart)},
	} {
		if !step.needed {
			continue
		}
		if l.app.Progress != nil {
			l.app.Progress(step.Step)
		}
		if err := l.runStep(ctx, step.run); err != nil {
			failure := &StartError{Step: step.Step, Err: err}
			if script, ok := errors.AsType[*scriptError](err); ok {
				failure.Output = script.output
			}
			return failure
		}
	}
	if err = l.runStep(ctx, l.keep); err == nil && l.sharesPort() {
		err = l.openPort(ctx)
	}
	if err != nil {
		return &StartError{Step: StepStart, Err: err}
	}
	return nil
}

// runStep first makes sure that the container is still the instance's. A server
// that cannot check ids would run the step in whichever has the handle.
func (l *launch) runStep(ctx context.Context, step func(context.Context) error) error {
	if l.Instance != nil {
		if _, err := l.info(ctx); err != nil {
			return err
		}
	}
	return step(ctx)
}

func (l *launch) create(ctx context.Context) error {
	request := l.app.createRequest()
	request.Volumes = l.app.Volumes
	if dir := l.droplet.boundDir; dir != "" {
		request.BindMounts = []*proto.CreateRequest_BindMount{{SrcPath: &dir, DstPath: &dir, Mode: proto.CreateRequest_BindMount_RO.Enum()}}
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(createLinger, cancel) })()

	created, err := l.agent.hosts.Create(lingering, request)
	if err != nil {
		return err
	}
	instance := &Instance{Name: l.app.Name, Index: l.app.Index, Handle: created.GetHandle(), State: Starting, Created: time.Now(), agent: l.agent}
	server, host, err := l.agent.hosts.Locate(lingering, instance.Handle)
	if err != nil {
		return err
	}
	info, err := server.WithContainerID(created.GetContainerId()).Info(lingering, instance.Handle)
	if err != nil {
		return err
	}
	instance.Host = host
	instance.bind(server, info)
	instance.setPorts(created.GetMappings())
	l.Instance = instance
	if err = ctx.Err(); err == nil && l.app.isImage() {
		err = l.mapImagePort(ctx)
	}
	if err == nil && l.sharesPort() {
		err = l.joinPort(ctx)
	}
	return err
}

// openEgress sends the rules that log last, since the latest match wins.
func (l *launch) openEgress(ctx context.Context) error {
	for _, logging := range []bool{false, true} {
		for _, rule := range l.app.Egress {
			if rule.GetLog() != logging {
				continue
			}
			rule = clone(rule)
			rule.Handle = &l.Handle
			if err := l.server.NetOut(ctx, rule); err != nil {
				return err
			}
		}
	}
	return nil
}

// holdUntil keeps the container from being reaped during a long download.
func (l *launch) holdUntil(ctx context.Context, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(startGrace / 3):
			_, _ = l.server.Info(ctx, l.Handle) // the next step reports a lost server
		}
	}
}

func (l *launch) extract(ctx context.Context) (err error) {
	if err := l.run(ctx, prepareScript, asRoot); err != nil {
		return err
	}
	if err := l.droplet.deliver(ctx, l.Instance); err != nil {
		return err
	}
	// The home has taken the mode of the droplet's top directory.
	if err := l.run(ctx, "chmod u+rwx,go+x "+home, asVcap); err != nil {
		return err
	}
	if err := l.readEnvironment(ctx); err != nil {
		return err
	}
	l.stateFile, err = l.readKey(ctx, "droplet.yaml", "state_file")
	return err
}

// keep ends the start: in one step, the instance becomes running and exempt
// from the grace time.
func (l *launch) keep(ctx context.Context) error {
	l.State = Running
	request := &proto.SetGraceTimeRequest{Handle: &l.Handle, NeverReap: new(true), Labels: []*proto.Label{label(phaseLabel, string(Running))}}
	_, err := l.server.SetGraceTime(ctx, request)
	if !errors.Is(err, client.ErrUnsupported) {
		return err
	}
	// An older server needs two steps. In this order, an agent that dies between
	// them leaves a container that is reaped, not one that is starting for good.
	if err := l.setLabel(ctx, phaseLabel, string(Running)); err != nil {
		return err
	}
	request.Labels = nil
	_, err = l.server.SetGraceTime(ctx, request)
	return err
}

func clone[M protobuf.Message](m M) M { return protobuf.CloneOf(m) }
