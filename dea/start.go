package dea

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	// startGrace is how long a half-started container outlives its agent.
	startGrace = 30 * time.Second
	// createLinger is how long a Create that is no longer wanted may go on, so that
	// its container can be destroyed at once instead of being left to the grace time.
	createLinger = 5 * time.Second
	tidyTimeout  = 30 * time.Second
)

// A launch is one attempt to start an instance.
type launch struct {
	*Instance // nil until the container exists
	agent     *Agent
	app       App
	droplet   *droplet
	// environment is the script that exports the app's variables.
	environment string
	stateFile   string
}

// Start starts one instance and returns once it is healthy. From then on it runs
// until it is stopped, whatever becomes of the agent. If a step fails or ctx
// ends, the error is a [*StartError] and the container is destroyed.
func (a *Agent) Start(ctx context.Context, app App) (*Instance, error) {
	if err := app.validate(); err != nil {
		return nil, err
	}
	l := &launch{agent: a, app: app}
	err := l.perform(ctx)
	if err == nil {
		return l.Instance, nil
	}
	err.Handle = handleOf(app.Name, app.Index)
	if l.Instance != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
		defer cancel()
		if err.Output == "" && l.job != 0 {
			err.Output = l.lastOutput(ctx)
		}
		if tidyErr := l.destroy(ctx); tidyErr != nil {
			err.Err = fmt.Errorf("%w (the container is left to its grace time: %v)", err.Err, tidyErr.Error())
		}
	}
	return nil, err
}

func (l *launch) perform(ctx context.Context) *StartError {
	var err error
	if l.droplet, err = l.agent.newDroplet(l.app.Droplet, l.app.Checksum); err != nil {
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
		{StepFetch, true, func(ctx context.Context) error { l.holdUntil(ctx, fetched); return fetchErr }},
		{StepExtract, true, l.extract},
		{StepBeforeStart, l.app.BeforeStart != "", l.hook(l.app.BeforeStart)},
		{StepStart, true, l.spawn},
		{StepHealth, !l.app.NoHealthCheck, l.awaitHealth},
		{StepAfterStart, l.app.AfterStart != "", l.hook(l.app.AfterStart)},
	} {
		if !step.needed {
			continue
		}
		if l.app.Progress != nil {
			l.app.Progress(step.Step)
		}
		if err := step.run(ctx); err != nil {
			failure := &StartError{Step: step.Step, Err: err}
			if script, ok := errors.AsType[*scriptError](err); ok {
				failure.Output = script.output
			}
			return failure
		}
	}
	if err := l.keep(ctx); err != nil {
		return &StartError{Step: StepStart, Err: err}
	}
	return nil
}

func (l *launch) create(ctx context.Context) error {
	request := l.app.createRequest()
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
	if instance.server, instance.Host, err = l.agent.hosts.Locate(lingering, instance.Handle); err != nil {
		return err
	}
	instance.setPorts(created.GetMappings())
	l.Instance = instance
	return ctx.Err()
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
	if l.stateFile, err = l.readKey(ctx, "droplet.yaml", "state_file"); err != nil {
		return err
	}
	l.environment, err = l.exports(ctx)
	return err
}

func (l *launch) hook(script string) func(context.Context) error {
	return func(ctx context.Context) error { return l.run(ctx, hookScript(l.environment, script), asVcap) }
}

func (l *launch) spawn(ctx context.Context) error {
	command, err := l.command(ctx)
	if err != nil {
		return err
	}
	if l.app.BeforeStop != "" {
		if err := l.run(ctx, storeScript(beforeStopFile, hookScript(l.environment, l.app.BeforeStop)), asVcap); err != nil {
			return err
		}
	}
	l.job, err = l.server.Spawn(ctx, &proto.SpawnRequest{
		Handle:        &l.Handle,
		Script:        new(startScript(l.environment, command)),
		Rlimits:       &proto.ResourceLimits{Nofile: new(uint64(16384)), Nproc: new(uint64(512))},
		DiscardOutput: new(true),
	})
	if err != nil {
		return err
	}
	return l.setLabel(ctx, jobLabel, strconv.FormatUint(uint64(l.job), 10))
}

// command returns what starts the app, or "" for the droplet's ./startup.
func (l *launch) command(ctx context.Context) (string, error) {
	if l.app.Command != "" {
		return l.app.Command, nil
	}
	if command, err := l.readKey(ctx, "staging_info.yml", "start_command"); command != "" || err != nil {
		return command, err
	}
	if _, found, err := l.readFile(ctx, "startup"); found || err != nil {
		return "", err
	}
	for _, procfile := range []string{"app/Procfile", "Procfile"} {
		text, _, err := l.readFile(ctx, procfile)
		if command := webProcess(text); command != "" || err != nil {
			return command, err
		}
	}
	return "", fault.New(`the droplet has no start_command in staging_info.yml, no ./startup and no "web:" in a Procfile`, "give the command that starts the app")
}

// keep ends the start.
func (l *launch) keep(ctx context.Context) error {
	if _, err := l.server.SetGraceTime(ctx, &proto.SetGraceTimeRequest{Handle: &l.Handle, NeverReap: new(true)}); err != nil {
		return err
	}
	l.State = Running
	return l.setLabel(ctx, phaseLabel, string(Running))
}

func clone[M protobuf.Message](m M) M { return protobuf.CloneOf(m) }
