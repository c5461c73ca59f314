package dea

import (
	"context"
	"errors"
	"strconv"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// spawnOpenFiles is the DEA's limit. A script's default of 1,024 is too few for a server.
const spawnOpenFiles = 16384

func (l *launch) hook(script string) func(context.Context) error {
	return func(ctx context.Context) error {
		if l.app.isImage() {
			return l.runImageHook(ctx, script)
		}
		_, err := l.exec(ctx, l.variables(), l.shell, "-c", l.hookScript(script))
		return err
	}
}

func (l *launch) startApp(ctx context.Context) error {
	if l.app.isImage() {
		return l.startImage(ctx)
	}
	command, err := l.command(ctx)
	if err != nil {
		return err
	}
	if l.app.BeforeStop != "" {
		if err := l.run(ctx, storeScript(beforeStopFile, l.withVariables(l.hookScript(l.app.BeforeStop))), asVcap); err != nil {
			return err
		}
	}
	script := l.startScript(command)
	if l.app.Service != nil {
		return l.startDropletAsMain(ctx, script)
	}
	request := &proto.ExecRequest{
		Handle: &l.Handle, Argv: []string{l.shell, "-c", script}, Env: l.variables(), Dir: new(home),
		DiscardOutput: new(true), Log: new(true),
	}
	l.job, err = l.server.Exec(ctx, request)
	if errors.Is(err, client.ErrUnsupported) {
		request.Log = nil
		l.job, err = l.server.Exec(ctx, request)
	}
	if errors.Is(err, client.ErrUnsupported) {
		l.job, err = l.spawn(ctx, script)
	}
	if err != nil {
		return err
	}
	return l.setLabel(ctx, jobLabel, strconv.FormatUint(uint64(l.job), 10))
}

// spawn starts the app on a server whose Exec cannot discard output.
func (l *launch) spawn(ctx context.Context, script string) (job uint32, err error) {
	return l.server.Spawn(ctx, &proto.SpawnRequest{
		Handle:        &l.Handle,
		Script:        new(l.withVariables(script)),
		Rlimits:       &proto.ResourceLimits{Nofile: new(uint64(spawnOpenFiles))},
		DiscardOutput: new(true),
	})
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
	return "", fault.Invalid.New(`the droplet has no start_command in staging_info.yml, no ./startup and no "web:" in a Procfile`, "give the command that starts the app")
}
