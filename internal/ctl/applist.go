package ctl

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/dea"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/proto"
)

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

	// Port is the one that the instances share. Serving means that it leads to this one.
	Port     uint16 `json:"port,omitempty"`
	Serving  bool   `json:"serving,omitempty"`
	Revision int    `json:"revision,omitempty"`
	Restarts uint32 `json:"restarts,omitempty"`
	// Pinned says why the instance never moves to another host.
	Pinned string `json:"pinned,omitempty"`
}

func appRowOf(i *dea.Instance) appRow {
	used, shared := summarize(&proto.BulkInfoResponse_Entry{Info: i.Info}), i.Info.GetSharedPort()
	return appRow{
		Name: i.Name, Index: i.Index, Handle: i.Handle, State: i.State, Address: i.Address(), Host: i.Host, HostPort: i.Port,
		ConsolePort: i.ConsolePort, Memory: used.Memory, MemoryLimit: used.MemoryLimit, CreatedAt: i.Created.UTC().Truncate(time.Second),
		Port: uint16(shared.GetHostPort()), Serving: shared.GetServing(), Revision: app.RevisionOf(i), Restarts: i.Info.GetMain().GetRestarts(),
	}
}

func (s *session) appListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list [NAME]",
		Aliases:           []string{"ls"},
		Short:             "List the instances of all apps, or of one",
		Example:           examples("app list", "app list site --json"),
		Args:              wantArguments("at most one app's name", cobra.MaximumNArgs(1)),
		ValidArgsFunction: s.completeOneApp,
		RunE: func(cmd *cobra.Command, names []string) error {
			return s.listApps(cmd.Context(), names)
		},
	}
}

// listApps takes one name, or none for all.
func (s *session) listApps(ctx context.Context, names []string) error {
	manager, err := s.appManager(ctx)
	if err != nil {
		return err
	}
	name := append(names, "")[0]
	survey, err := manager.Survey(ctx, name)
	if err != nil {
		return err
	}
	idle := idleApps(ctx, manager, survey)
	if len(names) > 0 {
		idle = slices.DeleteFunc(idle, func(other string) bool { return other != name })
		if name == "" || len(survey.Instances)+len(survey.Lost)+len(idle) == 0 {
			return app.NotFound(name)
		}
	}
	if len(survey.Instances) > 0 || len(survey.Lost) == 0 {
		err = s.printApps(ctx, manager, survey.Instances)
	}
	for _, name := range idle {
		if !s.json {
			s.notef("%s has no instances; 'wardenctl app scale' starts some, and 'wardenctl app stop' removes it.", name)
		}
	}
	for n, lost := range survey.Lost {
		if why := whyNotReplaced(ctx, manager, lost); why != "" && s.fleetURL != "" {
			survey.Lost[n].Err = fmt.Errorf("%w; it is not replaced, because the app %s", lost.Err, why)
		}
	}
	return s.reportAll(err, survey.Err())
}

// whyNotReplaced is empty if a fleet's leader can replace an instance, or has no need to.
func whyNotReplaced(ctx context.Context, manager *app.Manager, lost app.Lost) string {
	if manager.Store == nil {
		return ""
	}
	name, _, _ := app.ParseHandle(lost.Handle)
	record, _ := manager.Store.Load(ctx, name) // The error stands without a reason.
	switch {
	case record == nil || lost.Index >= record.Instances:
		return ""
	case record.PinnedBy() != "":
		return record.PinnedBy()
	case !record.Current.Restarts():
		return "has no restart policy"
	case record.Current.Droplet == nil:
		return ""
	}
	up, err := manager.Hosts.Servers(ctx)
	if err == nil && !slices.ContainsFunc(record.Current.Droplet.Hosts, func(host string) bool { return up[host] != nil }) {
		return "has its droplet only on hosts that are down"
	}
	return ""
}

// idleApps returns the apps that have a definition, and no container in survey.
func idleApps(ctx context.Context, manager *app.Manager, survey app.Survey) []string {
	if manager.Store == nil {
		return nil
	}
	names, _ := manager.Store.Names(ctx) // An older server has none.
	busy := map[string]bool{}
	for _, i := range survey.Instances {
		busy[i.Name] = true
	}
	for _, lost := range survey.Lost {
		name, _, _ := app.ParseHandle(lost.Handle)
		busy[name] = true
	}
	return slices.DeleteFunc(names, func(name string) bool { return busy[name] })
}

func (s *session) printApps(ctx context.Context, manager *app.Manager, instances []*dea.Instance) error {
	rows, records := []appRow{}, map[string]*app.Record{}
	for _, i := range instances {
		row := appRowOf(i)
		if i.State == dea.Crashed {
			row.Reason, _ = i.Logs(ctx, io.Discard, io.Discard, false) // the row stands without it
		}
		if _, loaded := records[i.Name]; !loaded && manager.Store != nil {
			records[i.Name], _ = manager.Store.Load(ctx, i.Name) // and without this
		}
		if record := records[i.Name]; record != nil && s.fleetURL != "" {
			row.Pinned = record.PinnedBy()
		}
		rows = append(rows, row)
	}
	if s.json {
		return s.printJSON(rows)
	}
	err := s.printTable(appTable(rows))
	for _, row := range slices.CompactFunc(rows, func(a, b appRow) bool { return a.Name == b.Name }) {
		if record := records[row.Name]; record != nil && record.Rollout != nil && record.Rollout.Kind != app.KindStart {
			s.notef("%s: 'app %s' is under way, or was interrupted and should be repeated.", row.Name, record.Rollout.Kind)
		}
	}
	return err
}

// appTable has the later columns only if some instance has something to put there.
func appTable(rows []appRow) (header []string, cells [][]string) {
	header = []string{"APP", "HANDLE", "STATE", "ADDRESS", "MEMORY", "AGE"}
	for _, row := range rows {
		state := string(row.State)
		if row.Reason != "" {
			state += " (" + row.Reason + ")"
		}
		cells = append(cells, []string{row.Name, row.Handle, state, row.Address, usage(row.Memory, row.MemoryLimit), formatAge(time.Since(row.CreatedAt))})
	}
	add := func(title string, wanted func(appRow) bool, cell func(appRow) string) {
		if slices.ContainsFunc(rows, wanted) {
			header = append(header, title)
			for n, row := range rows {
				cells[n] = append(cells[n], cell(row))
			}
		}
	}
	add("PORT", func(r appRow) bool { return r.Port != 0 }, appRow.portCell)
	add("REVISION", func(r appRow) bool { return r.Revision > 1 }, func(r appRow) string { return strconv.Itoa(max(r.Revision, 1)) })
	add("RESTARTS", func(r appRow) bool { return r.Restarts > 0 }, func(r appRow) string { return fmt.Sprint(r.Restarts) })
	add("NOTE", func(r appRow) bool { return r.Pinned != "" }, appRow.noteCell)
	return header, cells
}

func (r appRow) portCell() string {
	switch {
	case r.Port == 0:
		return "-"
	case r.Serving:
		return fmt.Sprint(r.Port)
	}
	return fmt.Sprintf("%d (off)", r.Port)
}

func (r appRow) noteCell() string {
	if r.Pinned == "" {
		return "-"
	}
	return "never moves: " + r.Pinned
}
