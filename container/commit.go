package container

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/internal/storage/rootfs"
	"github.com/warden/warden/proto"
)

// DoCommit stores the container's files and settings as an image.
func (h hooks) DoCommit(req *proto.CommitRequest, res *proto.CommitResponse) (err error) {
	c := h.c
	commit := image.Commit{Config: c.launchedConfig()}
	if commit.Name, err = image.LocalReference(req.GetName()); err != nil {
		return err
	}
	if commit.Labels, err = withLabels(nil, req.GetLabels()); err != nil {
		return err
	}
	ctx, cancel := c.whileLiving(h.peer.UntilDrain())
	defer cancel()
	stored, err := c.machine.Commit(ctx, commit, c.readChanges)
	if err != nil {
		return err
	}
	res.Image = imageToWire(stored)
	c.publish("commit")
	return nil
}

// readChanges is a [machine.ChangeReader]. The container is frozen meanwhile, but
// its record does not say so: the next server would otherwise leave it paused.
func (c *instance) readChanges(read func(rootfs.Changes) error) error {
	c.starting.Lock()
	defer c.starting.Unlock()
	if err := c.require(active, paused, stopped); err != nil {
		return err
	}
	return c.machine.ReadChanges(c.state() == paused, read)
}

// whileLiving returns a context that also ends when the container is destroyed.
func (c *instance) whileLiving(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.lifetime, func() { cancel(errDestroyed) })
	return ctx, func() { stop(); cancel(nil) }
}

// launchedConfig returns the settings of a launched container as an image has
// them, and nil for any other.
func (c *instance) launchedConfig() *image.Config {
	main := c.snapshot().Main
	if main == nil {
		return nil
	}
	config, argv := c.machine.Image().Config, untexts(main.Argv)
	config.Entrypoint, config.Cmd = argv[:main.EntrypointWords], argv[main.EntrypointWords:]
	config.Env, config.User, config.WorkingDir = lastOfEachName(untexts(main.Env)), string(main.User), string(main.Dir)
	config.StopSignal = cmp.Or(unix.SignalName(unix.Signal(main.StopSignal)), fmt.Sprint(main.StopSignal))
	if h := main.Health; h != nil {
		config.Healthcheck = &image.Healthcheck{
			Test: append([]string{"CMD"}, untexts(h.Argv)...), Retries: int(h.Retries),
			Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, StartInterval: h.StartInterval,
		}
	} else if config.Healthcheck != nil {
		config.Healthcheck = &image.Healthcheck{Test: []string{"NONE"}}
	}
	return &config
}

// lastOfEachName leaves out the variables that a later one overrides.
func lastOfEachName(env []string) (kept []string) {
	at := map[string]int{}
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		if i, seen := at[name]; seen {
			kept[i] = variable
		} else {
			at[name], kept = len(kept), append(kept, variable)
		}
	}
	return kept
}
