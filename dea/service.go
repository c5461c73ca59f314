package dea

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// One failed check takes an instance off its port, so one that hangs is off within
// checkInterval and the check's timeout together.
const (
	checkInterval, defaultCheckTimeout = 500 * time.Millisecond, time.Second
	startInterval                      = 100 * time.Millisecond
	// restartAfter is how many failures of the health path in a row end a run.
	restartAfter = 10

	maxHealthPath = 2048
	startFile     = home + "/.start"
)

// A Service makes an app the main process of its container. The container's init
// then checks its health for as long as it runs, with no agent and no server.
type Service struct {
	// Restart says when the app runs again. With any policy but NO it also outlasts
	// a reboot, and is restarted if it keeps failing HealthPath.
	Restart proto.MainProcess_Restart
	// MaxRestarts limits ON_FAILURE; 0 is no limit.
	MaxRestarts uint32
	// HealthPath must answer a GET with a 2xx. If it is empty, a connection is enough.
	HealthPath string
	// CheckTimeout is how long one health check may take; 0 is a second.
	CheckTimeout time.Duration
	// Port is a port of the host that the app's healthy instances share, or 0.
	Port uint16
	// ContainerPort is where the app listens, or 0 to have it chosen. Either way it is $PORT.
	ContainerPort uint16
	// Args replace the command of an image that runs without a droplet.
	Args []string
}

func (s *Service) validate(app *App) error {
	switch path := s.HealthPath; {
	case path != "" && app.NoHealthCheck:
		return errors.New("an app with no health check has no health path")
	case path != "" && (path[0] != '/' || len(path) > maxHealthPath || strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' })):
		return fmt.Errorf("the health path is %.100q, want up to %d bytes that begin with / and are percent-encoded", path, maxHealthPath)
	case len(s.Args) > 0 && (app.Droplet != "" || app.Command != ""):
		return errors.New("arguments are for an image's entrypoint, so they go with neither a droplet nor a command")
	case app.isImage() && app.Checksum != "":
		return errors.New("a checksum needs a droplet")
	}
	return nil
}

func (s *Service) checkTimeout() time.Duration { return cmp.Or(s.CheckTimeout, defaultCheckTimeout) }

func (s *Service) restarts() bool { return s.Restart != proto.MainProcess_NO }

func (s *Service) complete(request *proto.CreateRequest) {
	request.OnOom = proto.CreateRequest_KILL.Enum()
	if s.restarts() {
		request.Keep = new(true)
	}
	if s.ContainerPort != 0 {
		request.Mappings[0].ContainerPort = new(uint32(s.ContainerPort))
	}
}

// sharesPort reports whether the instance is to be a member of a port.
func (l *launch) sharesPort() bool { return l.app.Service != nil && l.app.Service.Port != 0 }

// joinPort comes early, so that a port which is taken costs no start.
func (l *launch) joinPort(ctx context.Context) error {
	_, err := l.server.Do(ctx, &proto.SharePortRequest{
		Handle: &l.Handle, Name: &l.Name, HostPort: new(uint32(l.app.Service.Port)), ContainerPort: new(uint32(l.containerPort)),
	})
	return err
}

func (l *launch) openPort(ctx context.Context) error {
	_, err := l.server.Do(ctx, &proto.SharePortRequest{Handle: &l.Handle, Open: new(true)})
	return err
}

// startDropletAsMain runs the script from a file, because it may hold the values of
// variables, and every client can read a main process's arguments.
func (l *launch) startDropletAsMain(ctx context.Context, script string) error {
	if err := l.run(ctx, storeScript(startFile, script), asVcap); err != nil {
		return err
	}
	return l.startMain(ctx, &proto.StartMainRequest{
		Entrypoint: &l.shell, Args: []string{startFile}, User: new(vcap), Dir: new(home), StopSignal: new(uint32(syscall.SIGTERM)),
	})
}

func (l *launch) startMain(ctx context.Context, request *proto.StartMainRequest) error {
	service := l.app.Service
	request.Handle, request.Env, request.Check = &l.Handle, l.variables(), l.portCheck()
	request.Restart, request.MaxRestarts = &service.Restart, &service.MaxRestarts
	response, err := l.server.Do(ctx, request)
	if err != nil {
		return err
	}
	l.job, l.isMain = response.(*proto.StartMainResponse).GetJobId(), true
	return l.setLabel(ctx, jobLabel, strconv.FormatUint(uint64(l.job), 10))
}

// portCheck returns nil for an app that need not open a port.
func (l *launch) portCheck() *proto.StartMainRequest_PortCheck {
	service := l.app.Service
	if l.app.NoHealthCheck || l.stateFile != "" && service.HealthPath == "" && service.Port == 0 {
		return nil
	}
	milliseconds := func(d time.Duration) *uint64 { return new(uint64(d.Milliseconds())) }
	check := &proto.StartMainRequest_PortCheck{
		Port: new(uint32(l.containerPort)), Path: &service.HealthPath, Retries: new(uint32(1)),
		IntervalMs: milliseconds(checkInterval), TimeoutMs: milliseconds(service.checkTimeout()),
		StartPeriodMs: milliseconds(min(l.app.healthTimeout(), 24*time.Hour)), StartIntervalMs: milliseconds(startInterval),
	}
	if service.HealthPath != "" && service.restarts() {
		check.EndAfter = new(uint32(restartAfter))
	}
	return check
}

// awaitMain returns once init finds the app healthy. An app that ends before that has
// failed to start, whatever its restart policy.
func (l *launch) awaitMain(ctx context.Context) (err error) {
	deadline := time.Now().Add(l.app.healthTimeout())
	cause := poll(ctx, func() bool {
		var info *proto.InfoResponse
		if info, err = l.info(ctx); err != nil {
			return true
		}
		main := info.GetMain()
		listens := main.GetHealth() == "healthy" || l.portCheck() == nil
		switch {
		case main.GetLastExit() != nil:
			err = errEndedEarly(main.GetLastExit(), info)
		case listens && (l.stateFile == "" || l.saysRunning(ctx)):
		case time.Now().Before(deadline):
			return false
		case listens:
			err = l.errStateFile()
		default:
			err = l.explainUnhealthy(ctx)
		}
		return true
	})
	return cmp.Or(cause, err)
}

// explainUnhealthy repeats the check from outside, since init says only that it fails.
func (l *launch) explainUnhealthy(ctx context.Context) error {
	late, timeout, path := fault.Unavailable.Of(fault.Program), l.app.healthTimeout(), l.app.Service.HealthPath
	if path == "" || !l.accepts(ctx) {
		return late.New(fmt.Sprintf("nothing accepted a connection on its port %d within %s", l.containerPort, timeout),
			"the app must listen on 0.0.0.0:$PORT, or else give its port as the container port")
	}
	ctx, cancel := context.WithTimeout(ctx, l.app.Service.checkTimeout())
	defer cancel()
	answer := fmt.Sprintf("it does not answer within %s", l.app.Service.checkTimeout())
	if request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+l.Address()+path, nil); err == nil {
		if response, err := (&http.Transport{DialContext: l.agent.options.Dial, DisableKeepAlives: true}).RoundTrip(request); err == nil {
			answer = fmt.Sprintf("it answers %d", response.StatusCode)
			_ = response.Body.Close()
		}
	}
	return late.Errorf("GET %s got no 2xx within %s: %s", path, timeout, answer)
}

// mainState is the state of an instance that has started, and whose app is its main process.
func mainState(main *proto.MainProcess) State {
	switch {
	case main.GetState() == "exited":
		return Crashed
	case main.GetState() == "restarting" || main.GetHealth() == "starting":
		return Restarting
	case main.GetHealth() == "unhealthy":
		return Unhealthy
	}
	return Running
}
