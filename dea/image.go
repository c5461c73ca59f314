package dea

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

const (
	// defaultPort is $PORT for an image that does not expose exactly one.
	defaultPort = 8080
	// imageShell runs an image's hooks and command. Without those it need not exist.
	imageShell = "/bin/sh"
)

// isImage reports whether the app is an image's own command, with no droplet.
func (app *App) isImage() bool { return app.Droplet == "" && app.Service != nil }

// completeForImage leaves the ports out, since only the server knows the image's.
func (app *App) completeForImage(request *proto.CreateRequest) {
	request.Mappings, request.ImageDefaults = nil, new(true)
	request.Labels = append(request.Labels, label(beforeStopLabel, app.BeforeStop))
}

func (l *launch) mapImagePort(ctx context.Context) error {
	entries, err := l.server.BulkInfo(ctx, &proto.BulkInfoRequest{Handles: []string{l.Handle}})
	if err != nil {
		return err
	} else if len(entries) == 0 {
		return client.ErrUnknownHandle
	} else if entries[0].GetInfo() == nil {
		return client.EntryError(entries[0])
	}
	image := entries[0].GetInfo().GetDetails().GetImage()
	l.imageUser = cmp.Or(image.GetUser(), "root")
	l.containerPort = cmp.Or(l.app.Service.ContainerPort, onlyTCPPort(image.GetExposedPorts()), defaultPort)
	mapped, err := l.server.NetIn(ctx, &proto.NetInRequest{Handle: &l.Handle, ContainerPort: new(uint32(l.containerPort))})
	l.Port = uint16(mapped.GetHostPort())
	return err
}

// onlyTCPPort returns 0 unless there is exactly one.
func onlyTCPPort(exposed []string) (only uint16) {
	for _, text := range exposed {
		port, err := strconv.ParseUint(strings.TrimSuffix(text, "/tcp"), 10, 16)
		if err != nil {
			continue
		} else if only != 0 && only != uint16(port) {
			return 0
		}
		only = uint16(port)
	}
	return only
}

func (l *launch) startImage(ctx context.Context) error {
	request := &proto.StartMainRequest{Args: l.app.Service.Args}
	if l.app.Command != "" {
		request.Entrypoint, request.Args = new(imageShell), []string{"-c", execIfSimple(l.app.Command)}
	}
	return l.startMain(ctx, request)
}

// execIfSimple lets a lone program replace the shell, so that it gets the stop signal.
func execIfSimple(command string) string {
	if program := strings.TrimPrefix(strings.TrimSpace(command), "exec "); runsOneProgram(program) {
		return "exec " + program
	}
	return command
}

// runImageHook runs a script as the image's user, in its working directory.
func (l *launch) runImageHook(ctx context.Context, script string) error {
	_, err := l.runProcess(ctx, &proto.ExecRequest{Argv: []string{imageShell, "-c", script}, Env: l.variables(), User: &l.imageUser})
	return err
}
