package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

const (
	maxInstances = 4096
	// parallelStarts bounds the connections and open droplets of one command.
	parallelStarts = 32
)

// appStart holds the flags of "app start".
type appStart struct {
	*session
	app          dea.App
	memory, disk uint64
	instances    int
	allow        []string
	timeout      string
	cacheDir     string
}

func (s *session) appStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start --name NAME DROPLET",
		Short: "Start an app and wait until it is healthy",
		Long: `Start an app and wait until it is healthy.

DROPLET is a tar archive, an HTTP URL of one, or a directory. The app listens on
$PORT. Without --command it is started by staging_info.yml's start_command, by
./startup, or by the "web:" line of a Procfile.

The app runs until 'wardenctl app stop'. If one instance fails to start, none is left.`,
		Example: examples(
			"app start --name site ./public --command 'python3 -m http.server $PORT'",
			"app start --name api droplet.tgz --memory 512M --env MODE=live --instances 3"),
		Args: wantArguments("one droplet: an archive, a URL or a directory", cobra.ExactArgs(1)),
	}
	c := &appStart{session: s, memory: 256 << 20, disk: 1 << 30}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.app.Name, "name", "", "the app's `NAME`; its containers are NAME-0, NAME-1 and so on")
	flags.StringVarP(&c.app.Command, "command", "c", "", "shell `COMMAND` that starts the app")
	flags.StringArrayVarP(&c.app.Env, "env", "e", nil, "set `KEY=VALUE`, or pass on your own KEY; repeatable")
	flags.IntVarP(&c.instances, "instances", "i", 1, "start `N` copies")
	flags.VarP(sizeFlag(&c.memory), "memory", "m", "memory limit of each instance; 0 for none")
	flags.Var(sizeFlag(&c.disk), "disk", "disk limit of each instance; 0 for none")
	flags.StringVar(&c.app.Rootfs, "rootfs", "", "`ROOTFS` to run on: a directory on the server, or an image")
	flags.StringArrayVar(&c.allow, "allow", nil, "let the app reach `NETWORK`, such as 10.0.0.0/8; repeatable")
	flags.StringArrayVar(&c.app.Groups, "group", nil, "join the group `NAME`, in which the app's name resolves to its instances; repeatable")
	mountFlag(flags, &c.app.Volumes)
	flags.StringVar(&c.app.Checksum, "checksum", "", "the archive's SHA-256 or SHA-1, in `HEX`")
	flags.StringVar(&c.cacheDir, "cache-dir", "", "keep downloaded droplets in `DIR` for later starts")
	flags.StringVar(&c.timeout, "timeout", "60s", "`DURATION` that the app has to become healthy")
	flags.BoolVar(&c.app.NoHealthCheck, "no-health-check", false, "do not wait for the app to listen")
	flags.StringVar(&c.app.BeforeStart, "before-start", "", "`SCRIPT` to run before the app starts")
	flags.StringVar(&c.app.AfterStart, "after-start", "", "`SCRIPT` to run once it is healthy")
	flags.StringVar(&c.app.BeforeStop, "before-stop", "", "`SCRIPT` to run before it is stopped")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := c.complete(args[0]); err != nil {
			return usageError(cmd, err)
		}
		return c.run(cmd.Context())
	}
	return cmd
}

// complete checks the flags and moves them into the app.
func (c *appStart) complete(droplet string) (err error) {
	if c.app.Name == "" {
		return errors.New("want --name")
	}
	if c.instances < 1 || c.instances > maxInstances {
		return fmt.Errorf("--instances is %d, want 1 to %d", c.instances, maxInstances)
	}
	if c.app.HealthTimeout, err = parseDuration(c.timeout); err != nil || c.app.HealthTimeout == 0 {
		return fmt.Errorf("--timeout is %q, want seconds above 0, or a duration such as 90s or 5m", c.timeout)
	}
	c.app.Droplet, c.app.Limits = droplet, &proto.Limits{}
	if c.memory > 0 {
		c.app.Limits.MemoryBytes = &c.memory
	}
	if c.disk > 0 {
		c.app.Limits.DiskBytes = &c.disk
	}
	for _, network := range c.allow {
		c.app.Egress = append(c.app.Egress, &proto.NetOutRequest{Network: &network, Protocol: proto.NetOutRequest_ALL.Enum()})
	}
	for n, variable := range c.app.Env {
		if value, ours := os.LookupEnv(variable); ours {
			c.app.Env[n] += "=" + value
		}
	}
	return nil
}

func (c *appStart) run(ctx context.Context) error {
	if existing, err := c.appInstances(ctx, c.app.Name); len(existing) > 0 {
		return fault.AlreadyExists.Of(fault.Container).New(fmt.Sprintf("an app named %q exists already (%s is %s)", c.app.Name, existing[0].Handle, existing[0].State),
			fmt.Sprintf("choose another name, or run 'wardenctl app stop %s' first", c.app.Name))
	} else if err != nil {
		return c.reportAll(err)
	}
	create, err := c.spreader(ctx)
	if err != nil {
		return err
	}
	if c.cacheDir == "" && strings.Contains(c.app.Droplet, "://") {
		if c.cacheDir, err = os.MkdirTemp("", "wardenctl-"); err != nil {
			return err
		}
		defer os.RemoveAll(c.cacheDir)
	}

	began := time.Now()
	instances, err := c.startAll(ctx, dea.New(appHosts{c.session, create}, dea.Options{CacheDir: c.cacheDir}))
	if err != nil {
		c.showLastOutput(err)
		return c.reportAll(append(stopInstances(context.WithoutCancel(ctx), instances), err)...)
	}
	var objects []appRow
	var lines []string
	for _, i := range instances {
		objects, lines = append(objects, appRowOf(i)), append(lines, i.Handle+"  http://"+i.Address())
	}
	if c.json {
		return c.printJSON(objects)
	}
	c.notef("Started %s in %.1fs.", c.app.Name, time.Since(began).Seconds())
	return c.printLines(lines)
}

// startAll gives up at the first failure, and returns the instances that had started by then.
func (c *appStart) startAll(ctx context.Context, agent *dea.Agent) ([]*dea.Instance, error) {
	instances := make([]*dea.Instance, c.instances)
	progress := c.progress()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelStarts)
	for n := range instances {
		app := c.app
		app.Index, app.Progress = n, progress
		group.Go(func() (err error) {
			if err = groupCtx.Err(); err == nil {
				instances[n], err = agent.Start(groupCtx, app)
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return slices.DeleteFunc(instances, func(i *dea.Instance) bool { return i == nil }), err
}

// progress notes each step once, when the first instance reaches it.
func (c *appStart) progress() func(dea.Step) {
	var mu sync.Mutex
	seen := map[dea.Step]bool{}
	return func(step dea.Step) {
		mu.Lock()
		defer mu.Unlock()
		if !seen[step] && !c.json {
			seen[step] = true
			c.notef("%s: %s", c.app.Name, step)
		}
	}
}

func (c *appStart) showLastOutput(err error) {
	if failure, ok := errors.AsType[*dea.StartError](err); ok && failure.Output != "" {
		c.notef("Last output of %s:", failure.Handle)
		for line := range strings.Lines(failure.Output) {
			c.notef("  | %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
}
