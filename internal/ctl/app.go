package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

func (s *session) appCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "app",
		Short:   "Start, list, follow and stop apps",
		Example: examples("app start --name site ./public --command 'python3 -m http.server $PORT'", "app list", "app logs -f site", "app stop site"),
	}
	cmd.AddCommand(s.appStartCommand(), s.appListCommand(), s.appLogsCommand(), s.appStopCommand())
	return cmd
}

// appHosts lets an agent use the session's server or fleet.
type appHosts struct {
	*session
	// create is set only for starting.
	create func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error)
}

func (h appHosts) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return h.create(ctx, request)
}

func (h appHosts) BulkInfo(ctx context.Context, request *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error) {
	response, err := ask[*proto.BulkInfoResponse](ctx, h.session, request)
	return response.GetContainers(), err
}

func (h appHosts) Locate(ctx context.Context, handle string) (*client.Client, string, error) {
	r, err := h.router(ctx)
	if err != nil {
		return nil, "", err
	}
	server, err := r.Host(ctx, handle) // the agent names the container's id itself
	if err != nil {
		return nil, "", err
	}
	address, err := h.hostAddress(ctx, handle)
	return server, cmp.Or(address, "127.0.0.1"), err
}

// appInstances may return some instances and an error about the others.
func (s *session) appInstances(ctx context.Context, name string) ([]*dea.Instance, error) {
	return dea.New(appHosts{session: s}, dea.Options{}).Instances(ctx, name)
}

// findApp is appInstances for an app that must exist.
func (s *session) findApp(ctx context.Context, name string) (instances []*dea.Instance, err error) {
	if name != "" {
		instances, err = s.appInstances(ctx, name)
	}
	if len(instances) == 0 && err == nil {
		err = fault.NotFound.Of(fault.Container).New(fmt.Sprintf("no app is named %q", name), "'wardenctl app list' shows the apps")
	}
	return instances, err
}

func (s *session) completeApp(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	s.resolveTarget(cmd)
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	instances, _ := s.appInstances(ctx, "") // with no server there is nothing to offer
	for _, i := range instances {
		if strings.HasPrefix(i.Name, prefix) && quoteWord(i.Name) == i.Name && !slices.Contains(args, i.Name) {
			names = append(names, i.Name)
		}
	}
	return slices.Compact(names), noFiles
}

// An appRow is an instance in the JSON of the app commands.
type appRow struct {
	Name        string    `json:"name"`
	Index       int       `json:"index"`
	Handle      string    `json:"handle"`
	State       dea.State `json:"state"`
	Reason      string    `json:"reason,omitempty"`
	Address     string    `json:"address"`
	Host        string    `json:"host"`
	HostPort    uint16    `json:"host_port"`
	ConsolePort uint16    `json:"console_port"`
	Memory      uint64    `json:"memory_bytes,omitempty"`
	MemoryLimit uint64    `json:"memory_limit_bytes,omitempty"`
	CreatedAt   time.Time `json:"created_at"`
}

func appRowOf(i *dea.Instance) appRow {
	used := summarize(&proto.BulkInfoResponse_Entry{Info: i.Info})
	return appRow{
		Name: i.Name, Index: i.Index, Handle: i.Handle, State: i.State, Address: i.Address(), Host: i.Host, HostPort: i.Port,
		ConsolePort: i.ConsolePort, Memory: used.Memory, MemoryLimit: used.MemoryLimit, CreatedAt: i.Created.UTC().Truncate(time.Second),
	}
}

func (s *session) appListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list [NAME]",
		Aliases:           []string{"ls"},
		Short:             "List the instances of all apps, or of one",
		Example:           examples("app list", "app list site --json"),
		Args:              wantArguments("at most one app's name", cobra.MaximumNArgs(1)),
		ValidArgsFunction: s.completeApp,
		RunE: func(cmd *cobra.Command, args []string) error {
			find, name := s.appInstances, ""
			if len(args) > 0 {
				find, name = s.findApp, args[0]
			}
			instances, missing := find(cmd.Context(), name)
			if len(instances) == 0 && missing != nil {
				return s.reportAll(missing)
			}
			return s.reportAll(s.printApps(cmd.Context(), instances), missing)
		},
	}
}

func (s *session) printApps(ctx context.Context, instances []*dea.Instance) error {
	objects, rows := []appRow{}, [][]string{}
	for _, i := range instances {
		row, state := appRowOf(i), string(i.State)
		if i.State == dea.Crashed {
			if row.Reason, _ = i.Logs(ctx, io.Discard, io.Discard, false); row.Reason != "" { // the row stands without it
				state += " (" + row.Reason + ")"
			}
		}
		objects = append(objects, row)
		rows = append(rows, []string{i.Name, i.Handle, state, row.Address, usage(row.Memory, row.MemoryLimit), formatAge(time.Since(i.Created))})
	}
	if s.json {
		return s.printJSON(objects)
	}
	return s.printTable([]string{"APP", "HANDLE", "STATE", "ADDRESS", "MEMORY", "AGE"}, rows)
}

func (s *session) appStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop NAME...",
		Short: "Stop apps and destroy their containers",
		Long: `Stop apps and destroy their containers, with their files and logs.

Each instance gets TERM, and KILL if it has not ended after ten seconds.`,
		Example:           examples("app stop site"),
		Args:              wantArguments("an app's name", cobra.MinimumNArgs(1)),
		ValidArgsFunction: s.completeApp,
		RunE: func(cmd *cobra.Command, names []string) error {
			var instances []*dea.Instance
			var failures []error
			for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
				found, err := s.findApp(cmd.Context(), name)
				instances, failures = append(instances, found...), append(failures, err)
			}
			if len(instances) == 0 {
				return s.reportAll(failures...)
			}
			stopped, lines := []appRow{}, []string{}
			for n, err := range stopInstances(cmd.Context(), instances) {
				if failures = append(failures, err); err == nil {
					row := appRowOf(instances[n])
					row.State, row.Memory = "stopped", 0
					stopped, lines = append(stopped, row), append(lines, row.Handle+" stopped")
				}
			}
			if s.json {
				return s.reportAll(append(failures, s.printJSON(stopped))...)
			}
			return s.reportAll(append(failures, s.printLines(lines))...)
		},
	}
}

// stopInstances stops all at once and returns the outcome for each.
func stopInstances(ctx context.Context, instances []*dea.Instance) []error {
	outcomes := make([]error, len(instances))
	var all sync.WaitGroup
	for n, i := range instances {
		all.Go(func() {
			if err := i.Stop(ctx); err != nil {
				outcomes[n] = fmt.Errorf("%s: %w", i.Handle, err)
			}
		})
	}
	all.Wait()
	return outcomes
}

// splitJoined returns the errors that [dea.Agent.Instances] has joined.
func splitJoined(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && reflect.TypeOf(err) == joinType {
		return joined.Unwrap()
	}
	return []error{err}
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
