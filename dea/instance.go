package dea

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/proto"
)

// The labels of an instance's container. Released agents read them, so they keep their meaning.
const (
	nameLabel  = "app.name"
	indexLabel = "app.index"
	jobLabel   = "app.job"
	// phaseLabel is absent during the start, then Running, then Stopping.
	phaseLabel = "app.phase"
	// beforeStopLabel is the hook of an app without a droplet, which may be empty.
	beforeStopLabel = "app.before_stop"
)

const beforeStopTimeout = 30 * time.Second

// A State is what an instance is doing.
type State string

// The states of an instance.
const (
	Starting State = "starting"
	Running  State = "running"
	Paused   State = "paused"
	Stopping State = "stopping"
	// Crashed means that the app ended without being stopped, whatever its status.
	Crashed State = "crashed"
	// Only an app with a [Service] can be in these two. It is restarting from the end
	// of one run until the next is healthy.
	Unhealthy  State = "unhealthy"
	Restarting State = "restarting"
)

// An Instance is one running copy of an app. Its fields are as of when it was
// returned. Its methods are safe for concurrent use.
type Instance struct {
	Name   string
	Index  int
	Handle string
	State  State
	// Host is the address of the machine, where Port and ConsolePort are mapped to
	// the container. An app without a droplet has no console.
	Host              string
	Port, ConsolePort uint16
	Created           time.Time
	// Info has the container's usage and events. Only [Agent.Instances] sets it.
	Info *proto.InfoResponse

	agent  *Agent
	server *client.Client
	// directory is the name of the container's directory, which no other has.
	directory     string
	job           uint32 // 0 until the app is started
	isMain        bool
	containerPort uint16
}

// Address returns where the app listens, as HOST:PORT.
func (i *Instance) Address() string { return net.JoinHostPort(i.Host, strconv.Itoa(int(i.Port))) }

func (a *Agent) instanceOf(ctx context.Context, entry *proto.BulkInfoResponse_Entry) (*Instance, error) {
	info := entry.GetInfo()
	if info == nil {
		return nil, client.EntryError(entry)
	}
	index, _ := strconv.Atoi(labelOf(info, indexLabel))
	job, _ := strconv.ParseUint(labelOf(info, jobLabel), 10, 32)
	i := &Instance{
		Name: labelOf(info, nameLabel), Index: index, Handle: entry.GetHandle(), State: stateOf(info, job),
		Created: time.Unix(info.GetDetails().GetCreatedAt(), 0), Info: info, agent: a, job: uint32(job),
	}
	// On the main socket, an owner's app has the owner's suffix like all its names.
	i.Name = owner.Of(i.Handle).Qualify(i.Name)
	if main := info.GetMain(); main != nil {
		i.job, i.isMain = main.GetJobId(), true // Each boot makes a new job.
	}
	i.setPorts(info.GetMappings())
	server, host, err := a.hosts.Locate(ctx, i.Handle)
	if err != nil {
		return nil, err
	}
	i.Host = host
	i.bind(server, info)
	return i, nil
}

func stateOf(info *proto.InfoResponse, job uint64) State {
	switch phase := State(labelOf(info, phaseLabel)); {
	case phase == "":
		return Starting
	case phase == Stopping:
		return Stopping
	case info.GetState() == "paused":
		return Paused
	case info.GetMain() != nil:
		return mainState(info.GetMain())
	case slices.Contains(info.GetJobIds(), job):
		return Running
	default:
		return Crashed
	}
}

// setPorts relies on mappings being listed in the order in which they were made.
func (i *Instance) setPorts(mappings []*proto.PortMapping) {
	if len(mappings) > 0 {
		i.containerPort = uint16(mappings[0].GetContainerPort())
	}
	for n, port := range []*uint16{&i.Port, &i.ConsolePort} {
		if n < len(mappings) {
			*port = uint16(mappings[n].GetHostPort())
		}
	}
}

// Stop runs the before_stop hook, ends the app with TERM and after ten seconds
// with KILL, and destroys the container. A hook that fails or takes more than 30
// seconds is reported, but stops nothing else. Stopping twice is fine.
func (i *Instance) Stop(ctx context.Context) error {
	info, err := i.info(ctx)
	if err != nil {
		return unlessGone(err)
	}
	// Without the label a Wait reports a crash, which is no reason to keep an
	// app running on a host whose disk is full.
	_ = i.setLabel(ctx, phaseLabel, string(Stopping))
	hookErr := i.runBeforeStop(ctx, info)
	err = i.ifPresent(ctx, func() error { return i.server.Stop(ctx, &proto.StopRequest{Handle: &i.Handle}) })
	if err == nil {
		err = i.ifPresent(ctx, func() error { return i.server.Destroy(ctx, i.Handle) })
	}
	if err != nil {
		return err
	}
	if hookErr != nil {
		return fmt.Errorf("stopped, but before_stop failed: %w", hookErr)
	}
	return nil
}

// runBeforeStop runs the hook that the start stored, if there is one.
func (i *Instance) runBeforeStop(ctx context.Context, info *proto.InfoResponse) (err error) {
	ctx, cancel := context.WithTimeout(ctx, beforeStopTimeout)
	defer cancel()
	if !slices.ContainsFunc(info.GetLabels(), func(l *proto.Label) bool { return l.GetKey() == beforeStopLabel }) {
		var shell string
		if shell, err = i.output(ctx, "[ ! -f "+beforeStopFile+" ] || printf %s "+shellPath, asVcap); shell != "" {
			_, err = i.exec(ctx, nil, shell, beforeStopFile)
		}
	} else if script := labelOf(info, beforeStopLabel); script != "" && info.GetMain() != nil {
		_, err = i.runProcess(ctx, &proto.ExecRequest{Argv: []string{imageShell, "-c", script}}) // as the main process is run
	}
	if _, ran := errors.AsType[*scriptError](err); !ran && errors.Is(err, client.ErrWrongState) {
		return nil // nothing can run in a container that is stopped or paused
	}
	return unlessGone(err)
}

func (i *Instance) setLabel(ctx context.Context, key, value string) error {
	_, err := i.server.SetLabels(ctx, &proto.SetLabelsRequest{Handle: &i.Handle, Labels: []*proto.Label{label(key, value)}})
	return err
}

func label(key, value string) *proto.Label { return &proto.Label{Key: &key, Value: &value} }

func labelOf(info *proto.InfoResponse, key string) string {
	for _, l := range info.GetLabels() {
		if l.GetKey() == key {
			return l.GetValue()
		}
	}
	return ""
}
