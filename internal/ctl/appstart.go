package ctl

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/feature"
)

// appStart holds what "app start" was given.
type appStart struct {
	*session
	flags      *appFlags
	name       string
	definition app.Definition
	droplet    string
}

func (s *session) appStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start --name NAME [flags] {DROPLET | --image IMAGE [-- ARG...]}",
		Short: "Start an app and wait until it is healthy",
		Long: `Start an app and wait until it is healthy.

DROPLET is a tar archive, an HTTP URL of one, or a directory. Without --command it
is started by staging_info.yml's start_command, by ./startup, or by the "web:" line
of a Procfile. An image needs no droplet; ARG replaces its command.

The app listens on $PORT, on --container-port, or on the image's one exposed port.
It runs until 'wardenctl app stop'. If one instance fails to start, none is left.`,
		Example: examples(
			"app start --name web --image shop:1 --instances 3 --port 80 --health-path /up --restart always",
			"app start --name site ./public --command 'python3 -m http.server $PORT'",
			"app start --name api droplet.tgz --memory 512M --env MODE=live --instances 3"),
	}
	c := &appStart{session: s}
	cmd.Flags().StringVar(&c.name, "name", "", "the app's `NAME`; its containers are NAME-0, NAME-1 and so on")
	c.flags = s.bindAppFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := c.complete(args); err != nil {
			return usageError(cmd, err)
		}
		return c.run(cmd.Context())
	}
	return cmd
}

// complete checks the command line and moves it into the definition.
func (c *appStart) complete(args []string) error {
	droplets, arguments := c.flags.split(args)
	if err := c.flags.apply(&c.definition, nil, true); err != nil {
		return err
	}
	// A droplet whose name begins with a dash comes after "--" too.
	if !feature.IsImage(c.definition.Rootfs) || len(droplets) > 0 {
		droplets, arguments = args, nil
	}
	switch {
	case len(droplets) > 1 || len(droplets) == 0 && !feature.IsImage(c.definition.Rootfs) || slices.Contains(droplets, ""):
		return errors.New("want one droplet: an archive, a URL or a directory; or else --image")
	case c.name == "":
		return errors.New("want --name")
	case c.flags.instances < 1 || c.flags.instances > app.MaxInstances:
		return fmt.Errorf("--instances is %d, want 1 to %d", c.flags.instances, app.MaxInstances)
	}
	c.definition.Args, c.droplet = arguments, strings.Join(droplets, "")
	return nil
}

func (c *appStart) run(ctx context.Context) error {
	manager, err := c.appManager(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	manager.CacheDir, manager.Step = c.flags.cacheDir, c.progress()

	began := time.Now()
	instances, err := manager.Start(ctx, c.name, c.flags.instances, c.definition, app.Source{Location: c.droplet, Checksum: c.flags.checksum})
	if err != nil {
		c.showLastOutput(err)
		return c.reportAll(err)
	}
	var objects []appRow
	var lines, addresses []string
	for _, i := range instances {
		row := appRowOf(i)
		row.Port, row.Serving = c.definition.Port, c.definition.Port != 0
		objects, lines = append(objects, row), append(lines, i.Handle+"  http://"+i.Address())
		addresses = append(addresses, "http://"+net.JoinHostPort(i.Host, strconv.Itoa(int(row.Port))))
	}
	if c.json {
		return c.printJSON(objects)
	}
	c.notef("Started %s in %.1fs.", c.name, time.Since(began).Seconds())
	if c.definition.Port != 0 {
		c.notef("It serves on %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(addresses))), ", "))
	}
	return c.printLines(lines)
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
			c.notef("%s: %s", c.name, step)
		}
	}
}

func (s *session) showLastOutput(err error) {
	if failure, ok := errors.AsType[*dea.StartError](err); ok && failure.Output != "" {
		s.notef("Last output of %s:", failure.Handle)
		for line := range strings.Lines(failure.Output) {
			s.notef("  | %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
}
