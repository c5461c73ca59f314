package ctl

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/feature"
)

// changeApp runs a command that changes an app, and then lists the app's instances.
func (s *session) changeApp(ctx context.Context, name, done string, command func(*app.Manager) error) error {
	manager, err := s.appManager(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	began := time.Now()
	if err := command(manager); err != nil {
		s.showLastOutput(err)
		status := s.reportAll(err)
		if _, undone := errors.AsType[app.RolloutError](err); undone && !s.json {
			s.notef("%s goes on with the revision that it had.", name)
		} else if ctx.Err() != nil && !s.json {
			s.notef("Interrupted. Repeat the command to finish it.")
		}
		return status
	}
	if !s.json {
		s.notef("%s %s in %.1fs.", done, name, time.Since(began).Seconds())
	}
	survey, err := manager.Survey(ctx, name)
	if err != nil {
		return err
	}
	return s.printApps(ctx, manager, survey.Instances)
}

func (s *session) appScaleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "scale NAME N",
		Short: "Change how many instances an app has",
		Long: `Change how many instances an app has.

New ones join the app's port once they are healthy. Those with the highest indexes
go first, after their connections have closed. With 0, only the definition is left.`,
		Example:           examples("app scale web 5"),
		Args:              wantArguments("an app's name and a number of instances", cobra.ExactArgs(2)),
		ValidArgsFunction: s.completeOneApp,
		RunE: func(cmd *cobra.Command, args []string) error {
			count, err := strconv.Atoi(args[1])
			if err != nil || count < 0 || count > app.MaxInstances {
				return usageError(cmd, fmt.Errorf("the number of instances is %q, want 0 to %d", args[1], app.MaxInstances))
			}
			return s.changeApp(cmd.Context(), args[0], "Scaled", func(m *app.Manager) error { return m.Scale(cmd.Context(), args[0], count) })
		},
	}
}

func (s *session) appRestartCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restart NAME [INDEX]",
		Short: "Replace an app's instances with new ones, one at a time",
		Long: `Replace an app's instances with new ones, one at a time.

As in an update, each new instance is healthy before the old one stops. It has a
container of its own, so only the files in named volumes carry over.`,
		Example:           examples("app restart web", "app restart web 2"),
		Args:              wantArguments("an app's name and at most one index", cobra.RangeArgs(1, 2)),
		ValidArgsFunction: s.completeOneApp,
		RunE: func(cmd *cobra.Command, args []string) error {
			var index *int
			if len(args) > 1 {
				number, err := strconv.Atoi(args[1])
				if index = &number; err != nil {
					return usageError(cmd, fmt.Errorf("the index is %q, want a number from 0", args[1]))
				}
			}
			return s.changeApp(cmd.Context(), args[0], "Restarted", func(m *app.Manager) error { return m.Restart(cmd.Context(), args[0], index) })
		},
	}
}

func (s *session) appRollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback NAME",
		Short: "Return an app to what it was before its last update",
		Long: `Return an app to what it was before its last update.

It is an update to the previous definition and droplet, so a second rollback undoes
the first. After an update that was interrupted, it undoes that one.`,
		Example:           examples("app rollback web"),
		Args:              wantArguments("one app's name", cobra.ExactArgs(1)),
		ValidArgsFunction: s.completeOneApp,
		RunE: func(cmd *cobra.Command, args []string) error {
			return s.changeApp(cmd.Context(), args[0], "Rolled back", func(m *app.Manager) error { return m.Rollback(cmd.Context(), args[0]) })
		},
	}
}

func (s *session) appUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME [DROPLET] [flags] [-- ARG...]",
		Short: "Change an app, one instance at a time",
		Long: `Change an app, one instance at a time.

What is not named stays as it was. Each new instance is healthy before the old one
stops. If one fails, the app goes back to what it was. If the command is
interrupted, repeat it.`,
		Example: examples("app update web --image shop:2", "app update api droplet-2.tgz", "app update api --env MODE=test --remove-env DEBUG --memory 1G"),
		Args:    wantArguments("an app's name", cobra.MinimumNArgs(1)),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return s.completeApp(cmd, args, prefix)
		},
	}
	flags := s.bindAppFlags(cmd.Flags())
	flags.bindRemovals()
	for name, zero := range map[string]string{"instances": "0", "memory": "0", "disk": "0", "timeout": "", "health-timeout": "", "drain": ""} {
		flags.Lookup(name).DefValue = zero // The default is what the app has.
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		own, arguments := flags.split(args)
		var named app.Definition
		if err := flags.apply(&named, arguments, false); err != nil {
			return usageError(cmd, err)
		} else if len(own) < 1 || len(own) > 2 || own[len(own)-1] == "" {
			return usageError(cmd, errors.New("want an app's name and at most one droplet"))
		}
		change := app.Change{
			Edit:    func(d *app.Definition) error { return flags.apply(d, arguments, false) },
			Droplet: app.Source{Checksum: flags.checksum}, Pull: feature.IsImage(named.Rootfs),
		}
		if len(own) > 1 {
			change.Droplet.Location = own[1]
		}
		if flags.Changed("instances") {
			change.Instances = &flags.instances
		}
		return s.changeApp(cmd.Context(), own[0], "Updated", func(m *app.Manager) error {
			m.CacheDir = flags.cacheDir
			return m.Update(cmd.Context(), own[0], change)
		})
	}
	return cmd
}
