package ctl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app"
)

func (s *session) appCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "app",
		Short: "Start, scale, update, follow and stop apps",
		Example: examples(
			"app start --name web --image shop:1 --instances 3 --port 80 --health-path /up --restart always",
			"app scale web 5", "app update web --image shop:2", "app list", "app logs -f web", "app stop web"),
	}
	cmd.AddCommand(s.appStartCommand(), s.appListCommand(), s.appLogsCommand(), s.appScaleCommand(),
		s.appUpdateCommand(), s.appRollbackCommand(), s.appRestartCommand(), s.appStopCommand())
	return cmd
}

// appNotes returns what prints the progress of an app's command. It is safe for concurrent use.
func (s *session) appNotes() func(format string, args ...any) {
	var mu sync.Mutex
	return func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		if !s.json {
			s.notef(format, args...)
		}
	}
}

// appManager returns a manager for the session's server or fleet.
func (s *session) appManager(ctx context.Context) (manager *app.Manager, err error) {
	manager = &app.Manager{Note: s.appNotes()}
	if s.fleetURL != "" {
		manager.Hosts, manager.Store, err = s.fleetApps(ctx)
		return manager, err
	}
	r, err := s.router(ctx)
	if err != nil {
		return nil, err
	}
	server, err := r.Host(ctx, "")
	manager.Hosts, manager.Store = app.Local(server)
	return manager, err
}

// findApp may return some instances and an error about the others.
func (s *session) findApp(ctx context.Context, name string) ([]*dea.Instance, error) {
	if name == "" {
		return nil, app.NotFound(name)
	}
	manager, err := s.appManager(ctx)
	if err != nil {
		return nil, err
	}
	survey, err := manager.Survey(ctx, name)
	if err == nil && len(survey.Instances)+len(survey.Lost) == 0 && !slices.Contains(idleApps(ctx, manager, survey), name) {
		err = app.NotFound(name)
	}
	return survey.Instances, cmp.Or(err, survey.Err())
}

func (s *session) completeApp(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	s.resolveTarget(cmd)
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	manager, err := s.appManager(ctx)
	if err != nil {
		return nil, noFiles
	}
	survey, _ := manager.Survey(ctx, "") // with no server there is nothing to offer
	names := idleApps(ctx, manager, survey)
	for _, i := range survey.Instances {
		names = append(names, i.Name)
	}
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return !strings.HasPrefix(name, prefix) || quoteWord(name) != name || slices.Contains(args, name)
	}), noFiles
}

func (s *session) completeOneApp(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, noFiles
	}
	return s.completeApp(cmd, args, prefix)
}

func (s *session) appStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop NAME...",
		Short: "Stop apps and destroy their containers",
		Long: `Stop apps and destroy their containers, with their files, logs and definitions.

Each instance leaves the app's port, and its connections get their drain time. Then
it gets TERM, and KILL if it has not ended after ten seconds.`,
		Example:           examples("app stop site"),
		Args:              wantArguments("an app's name", cobra.MinimumNArgs(1)),
		ValidArgsFunction: s.completeApp,
		RunE: func(cmd *cobra.Command, names []string) error {
			return s.stopApps(cmd.Context(), slices.Compact(slices.Sorted(slices.Values(names))))
		},
	}
}

func (s *session) stopApps(ctx context.Context, names []string) error {
	manager, err := s.appManager(ctx)
	if err != nil {
		return err
	}
	gone, failures := make([][]*dea.Instance, len(names)), make([]error, len(names))
	var all sync.WaitGroup
	for n, name := range names {
		all.Go(func() { gone[n], failures[n] = manager.Stop(ctx, name) })
	}
	all.Wait()
	stopped, lines := []appRow{}, []string{}
	for _, i := range slices.Concat(gone...) {
		row := appRowOf(i)
		row.State, row.Memory, row.Serving = "stopped", 0, false
		stopped, lines = append(stopped, row), append(lines, row.Handle+" stopped")
	}
	if !s.json {
		err = s.printLines(lines)
	} else if len(stopped) > 0 || errors.Join(failures...) == nil {
		err = s.printJSON(stopped)
	}
	return s.reportAll(append(failures, err)...)
}

// splitJoined returns the errors that [errors.Join] has joined, at any depth.
func splitJoined(err error) (all []error) {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || reflect.TypeOf(err) != joinType {
		return []error{err}
	}
	for _, one := range joined.Unwrap() {
		all = append(all, splitJoined(one)...)
	}
	return all
}

// joinType tells [errors.Join] from a single message that wraps several causes.
var joinType = reflect.TypeOf(errors.Join(io.EOF))

// reportAll reports each error by itself, also those within a joined one.
func (s *session) reportAll(errs ...error) error {
	status := 0
	for _, err := range errs {
		for _, one := range splitJoined(err) {
			status = max(status, s.report(one))
		}
	}
	if status == 0 {
		return nil
	}
	return exitStatus(status)
}
