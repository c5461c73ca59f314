package dea

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	defaultTimeout = time.Minute
	maxName        = 64
	// maxVariable is the kernel's limit on one string of an environment.
	maxVariable = 128<<10 - 1
	inodeLimit  = 200_000

	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

// An App says what one instance runs. It needs a Name, and either a Droplet or a
// Service whose Rootfs is an image.
type App struct {
	// Name has up to 64 letters, digits, ".", "_" and "-". The container's handle
	// is NAME-INDEX.
	Name  string
	Index int

	// Droplet is an HTTP URL or a path on the agent's machine: a tar archive,
	// gzipped or not, or a directory.
	Droplet string
	// Checksum is the archive's SHA-256 or SHA-1, in hex.
	Checksum string
	// Rootfs is a directory or an image; empty for the server's default.
	Rootfs string

	// Command is a shell command that wins over the droplet's own.
	Command string
	// Env holds KEY=VALUE. A value is never expanded.
	Env []string
	// The hooks are shell scripts that run with the app's environment.
	BeforeStart, AfterStart, BeforeStop string

	// Limits may be nil. With a limit on disk bytes, inodes default to 200,000.
	Limits *proto.Limits
	// Volumes are mounted in the instance. Those with names outlive it.
	Volumes []*proto.VolumeMount
	// Egress opens outbound traffic. The agent fills in the handle.
	Egress []*proto.NetOutRequest
	// Groups are those that the instance joins. Their members resolve it by its
	// handle, and all of the app's instances by Name.
	Groups []string

	// HealthTimeout is how long the app has to become healthy; 0 is a minute.
	HealthTimeout time.Duration
	// NoHealthCheck is for an app that opens no port.
	NoHealthCheck bool

	// Service, unless nil, has the app supervised.
	Service *Service

	// Progress, unless nil, hears of each step as it begins.
	Progress func(Step)
}

// A Step is a stage of starting an instance.
type Step string

// The steps, in order. The fetch runs alongside the two before it, and is
// reported when nothing else is left to wait for.
const (
	StepCreate      Step = "create the container"
	StepNetwork     Step = "open outbound traffic"
	StepFetch       Step = "fetch the droplet"
	StepExtract     Step = "extract the droplet"
	StepBeforeStart Step = "run before_start"
	StepStart       Step = "start the app"
	StepHealth      Step = "check its health"
	StepAfterStart  Step = "run after_start"
)

// A StartError says why an instance did not start.
type StartError struct {
	Handle string
	Step   Step
	Err    error
	// Output is the end of what the app, or the script that failed, wrote.
	Output string
}

// Error leaves out the output.
func (e *StartError) Error() string { return fmt.Sprintf("%s: %s: %v", e.Handle, e.Step, e.Err) }

// Unwrap returns the cause.
func (e *StartError) Unwrap() error { return e.Err }

// Validate reports what [Agent.Start] would refuse before it does anything.
func (app *App) Validate() error { return fault.Invalid.Wrap(app.validate()) }

func (app *App) validate() error {
	if app.Name == "" || len(app.Name) > maxName || strings.Trim(app.Name, letters+digits+"._-") != "" || app.Name[0] == '-' {
		return fmt.Errorf(`the app's name is %.100q, want up to %d letters, digits, ".", "_" and "-", with no "-" first`, app.Name, maxName)
	}
	if app.Index < 0 {
		return fmt.Errorf("the instance's index is %d, want 0 or more", app.Index)
	}
	for _, variable := range app.Env {
		key, _, hasValue := strings.Cut(variable, "=")
		switch {
		case !hasValue || key == "" || strings.Trim(key, letters+digits+"_.-") != "":
			return fmt.Errorf(`the variable %.100q is not KEY=VALUE with a key of letters, digits, "_", "." and "-"`, key)
		case len(variable) > maxVariable || strings.ContainsRune(variable, 0):
			return fmt.Errorf("the value of %s holds a NUL or passes 128 KiB", key)
		case key == "PORT":
			return errors.New("PORT cannot be set: it tells the app which port it was given")
		}
	}
	if strings.ContainsRune(app.Command+app.BeforeStart+app.AfterStart+app.BeforeStop, 0) {
		return errors.New("a command or hook holds a NUL")
	}
	if app.Service != nil {
		return app.Service.validate(app)
	}
	return nil
}

func (app *App) healthTimeout() time.Duration { return cmp.Or(app.HealthTimeout, defaultTimeout) }

// createRequest asks for a container that is reaped unless the start succeeds,
// so that not even an agent that is killed halfway leaves one.
func (app *App) createRequest() *proto.CreateRequest {
	request := &proto.CreateRequest{
		Handle:    new(handles.Of(app.Name, app.Index, 1)),
		GraceTime: new(uint32(startGrace.Seconds())),
		Mappings:  []*proto.PortMapping{{}, {}}, // the app's, then the console's
		Labels:    []*proto.Label{label(nameLabel, app.Name), label(indexLabel, strconv.Itoa(app.Index))},
	}
	if len(app.Groups) > 0 {
		request.Groups, request.Aliases = app.Groups, []string{app.Name}
	}
	if app.Rootfs != "" {
		request.Rootfs = &app.Rootfs
	}
	if app.Limits != nil {
		request.Limits = clone(app.Limits)
		if app.Limits.GetDiskBytes() > 0 && app.Limits.DiskInodes == nil {
			request.Limits.DiskInodes = new(uint64(inodeLimit))
		}
	}
	if app.Service != nil {
		app.Service.complete(request)
	}
	if app.isImage() {
		app.completeForImage(request)
	}
	return request
}
