package container

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/signal"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/depot"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/netin"
	"github.com/warden/warden/proto"
)

const (
	maxSignal     = 64
	maxHealthTime = 24 * time.Hour
)

var restartPolicies = map[proto.MainProcess_Restart]depot.Restart{
	proto.MainProcess_NO: depot.RestartNo, proto.MainProcess_ON_FAILURE: depot.RestartOnFailure, proto.MainProcess_ALWAYS: depot.RestartAlways,
}

// checkLaunch refuses what is wrong whatever the image, which may take long to
// pull. A nil request passes.
func checkLaunch(req *proto.LaunchRequest) error {
	create, health := req.GetCreate(), req.GetHealth()
	_, knownPolicy := restartPolicies[req.GetRestart()]
	switch {
	case !knownPolicy:
		return fault.Invalid.Errorf("restart policy %d is unknown", req.GetRestart())
	case req.GetRemove() && req.GetRestart() != proto.MainProcess_NO:
		return fault.Invalid.Errorf("remove and a restart policy exclude each other")
	case req.GetRemove() && create.GetKeep():
		return fault.Invalid.Errorf("remove and keep exclude each other")
	case req.GetMaxRestarts() != 0 && req.GetRestart() != proto.MainProcess_ON_FAILURE:
		return fault.Invalid.Errorf("max_restarts needs the restart policy on-failure")
	case create != nil && create.GraceTime != nil && !create.GetNeverReap():
		return errNeverReaped
	case req.GetDir() != "" && !path.IsAbs(req.GetDir()):
		return fault.Invalid.Errorf("the working directory %.64q is not an absolute path", req.GetDir())
	case req.GetStopSignal() > maxSignal:
		return fault.Invalid.Errorf("there is no signal %d; they are numbered 1 to %d", req.GetStopSignal(), maxSignal)
	case max(health.GetIntervalMs(), health.GetTimeoutMs(), health.GetStartPeriodMs()) > uint64(maxHealthTime.Milliseconds()):
		return fault.Invalid.Errorf("a health check's times can be %v at most", maxHealthTime)
	}
	return nil
}

var errNeverReaped = fault.Invalid.New("a launched container is never reaped, so it takes no grace_time",
	"destroy it, or launch it with remove")

// resolveMain lays a request over an image's configuration, by Docker's rules.
func resolveMain(req *proto.LaunchRequest, config image.Config) (main *depot.Main, err error) {
	entrypoint, command := commandLine(req, config)
	main = &depot.Main{
		Argv: texts(slices.Concat(entrypoint, command)), EntrypointWords: len(entrypoint), Env: texts(slices.Concat(config.Env, req.GetEnv())),
		User: depot.Text(cmp.Or(req.GetUser(), config.User)), Dir: depot.Text(path.Join("/", cmp.Or(req.GetDir(), config.WorkingDir))),
		Restart: restartPolicies[req.GetRestart()], MaxRestarts: req.GetMaxRestarts(),
		StopSignal: req.GetStopSignal(), Remove: req.GetRemove(), Attach: req.GetAttach(),
	}
	if len(main.Argv) == 0 {
		return nil, fault.Invalid.New("there is no command to run", "give one, or use an image that has an entrypoint or a command")
	}
	if main.User == "" || main.User[0] == ':' {
		main.User = "root" + main.User
	}
	if size := req.GetTerminal(); size != nil {
		main.Terminal = &depot.Terminal{Rows: size.GetRows(), Columns: size.GetColumns()}
	}
	if main.StopSignal == 0 {
		number, err := signal.ParseSignal(cmp.Or(config.StopSignal, "TERM"))
		if err != nil || number < 1 || number > maxSignal {
			return nil, fault.Invalid.Of(fault.Image).Errorf("the image's stop signal %.64q is no signal", config.StopSignal)
		}
		main.StopSignal = uint32(number)
	}
	main.Health, err = resolveHealth(req.GetHealth(), cmp.Or(config.Healthcheck, &image.Healthcheck{}))
	return main, err
}

func commandLine(req *proto.LaunchRequest, config image.Config) (entrypoint, command []string) {
	entrypoint, command = config.Entrypoint, config.Cmd
	if req.Entrypoint != nil {
		entrypoint, command = []string{req.GetEntrypoint()}, nil
	}
	if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	if len(req.GetArgs()) > 0 {
		command = req.GetArgs()
	}
	return entrypoint, command
}

// resolveHealth returns nil for no check.
func resolveHealth(wanted *proto.LaunchRequest_HealthCheck, base *image.Healthcheck) (*depot.HealthCheck, error) {
	test := base.Test
	switch {
	case wanted.GetCommand() != "":
		test = []string{"CMD-SHELL", wanted.GetCommand()}
	case wanted != nil && wanted.Command != nil:
		return nil, nil
	}
	var argv []string
	switch {
	case len(test) > 1 && test[0] == "CMD":
		argv = test[1:]
	case len(test) > 1 && test[0] == "CMD-SHELL":
		argv = slices.Concat([]string{"/bin/sh", "-c"}, test[1:])
	case len(test) > 0 && test[0] != "NONE":
		return nil, fault.Invalid.Of(fault.Image).Errorf("the image's health check %.64q is neither CMD nor CMD-SHELL with a command", test[0])
	case wanted != nil:
		return nil, fault.Invalid.Errorf("the image has no health check, so the health options need a command")
	default:
		return nil, nil
	}
	over := func(milliseconds uint64, fromImage time.Duration) time.Duration {
		return cmp.Or(time.Duration(milliseconds)*time.Millisecond, min(max(fromImage, 0), maxHealthTime))
	}
	return &depot.HealthCheck{
		Argv: texts(argv), Interval: over(wanted.GetIntervalMs(), base.Interval), Timeout: over(wanted.GetTimeoutMs(), base.Timeout),
		StartPeriod: over(wanted.GetStartPeriodMs(), base.StartPeriod), StartInterval: over(0, base.StartInterval),
		Retries: cmp.Or(wanted.GetRetries(), uint32(min(max(base.Retries, 0), math.MaxInt32))),
	}, nil
}

// withExposedPorts adds a mapping for each of an image's ports that has none.
func withExposedPorts(mappings []netin.Mapping, exposed []string) ([]netin.Mapping, error) {
	for _, text := range exposed {
		number, name, _ := strings.Cut(text, "/")
		port, err := strconv.ParseUint(number, 10, 16)
		protocol, known := proto.PortMapping_Protocol_value[strings.ToUpper(cmp.Or(name, "tcp"))]
		if err != nil || port == 0 || !known {
			return nil, fault.Invalid.Of(fault.Image).Errorf("the image exposes %.64q, which is no TCP or UDP port", text)
		}
		next := netin.Mapping{Protocol: protocols[proto.PortMapping_Protocol(protocol)], Container: uint16(port)}
		if !slices.ContainsFunc(mappings, func(m netin.Mapping) bool {
			return m.Protocol == next.Protocol && cmp.Or(m.Container, m.Host) == next.Container
		}) {
			mappings = append(mappings, next)
		}
		if err := atMost(maxMappings, len(mappings), "port mappings"); err != nil {
			return nil, err
		}
	}
	return mappings, nil
}

func texts(plain []string) []depot.Text   { return convert[depot.Text](plain) }
func untexts(texts []depot.Text) []string { return convert[string](texts) }

func convert[To, From ~string](from []From) (to []To) {
	for _, s := range from {
		to = append(to, To(s))
	}
	return to
}
