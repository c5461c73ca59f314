package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A summary is a container's row in ps and top, and its object in their JSON.
type summary struct {
	Handle      string            `json:"handle"`
	Host        string            `json:"host,omitempty"`
	State       string            `json:"state"`
	Main        *message          `json:"main,omitempty"`
	Blocked     []uint32          `json:"blocked_job_ids,omitempty"`
	Error       string            `json:"error,omitempty"`
	Address     string            `json:"address"`
	Ports       []port            `json:"ports"`
	Memory      uint64            `json:"memory_bytes"`
	MemoryLimit uint64            `json:"memory_limit_bytes,omitempty"`
	CPU         time.Duration     `json:"cpu_ns"`
	CPUPercent  *float64          `json:"cpu_percent,omitempty"`
	Disk        uint64            `json:"disk_bytes"`
	DiskLimit   uint64            `json:"disk_limit_bytes,omitempty"`
	Pids        uint64            `json:"pids"`
	CreatedAt   time.Time         `json:"created_at,omitzero"`
	Labels      map[string]string `json:"labels"`

	main *proto.MainProcess
}

type port struct {
	Host      uint32 `json:"host_port"`
	Container uint32 `json:"container_port"`
	Protocol  string `json:"protocol"`
	Address   string `json:"host_address,omitempty"`
}

func (s *session) psCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ps",
		Short:             "List containers with their state, ports and usage",
		Example:           examples("ps", "ps -l team=blue --json", "destroy $(wardenctl ps -q)"),
		GroupID:           groupContainers,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only handles")
	labels := cmd.Flags().StringArrayP("label", "l", nil, filterHelp)
	cmd.Flags().BoolP("all", "a", false, "no effect: stopped containers are always listed")
	hideFlags(cmd.Flags(), "all")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		containers, err := s.summaries(cmd.Context(), *labels)
		header := []string{"HANDLE", "STATE", "ADDRESS", "PORTS", "MEMORY", "CPU", "AGE"}
		if err == nil && s.fleetURL != "" {
			header, err = slices.Insert(header, 1, "HOST"), s.nameHosts(cmd.Context(), containers)
		}
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(containers)
		}
		var handles []string
		var rows [][]string
		for _, c := range containers {
			handles = append(handles, c.Handle)
			row := c.row(cmp.Or(c.Address, "-"), c.ports(), usage(c.Memory, c.MemoryLimit), cpuTime(c.CPU), c.age())
			if s.fleetURL != "" {
				row = slices.Insert(row, 1, cmp.Or(c.Host, "-"))
			}
			rows = append(rows, row)
		}
		if *quiet {
			return s.printLines(handles)
		}
		return s.printTable(header, rows)
	}
	return cmd
}

// summaries returns the containers that have the labels, in order of handle.
func (s *session) summaries(ctx context.Context, labels []string) ([]summary, error) {
	request := &proto.BulkInfoRequest{}
	if err := appendParsed(&request.Labels, labels, parseLabel); err != nil {
		return nil, err
	}
	response, err := ask[*proto.BulkInfoResponse](ctx, s, request)
	if errors.Is(err, client.ErrUnsupported) || errors.Is(err, client.ErrReadOnly) {
		response, err = s.infoOneByOne(ctx, request.Labels)
	}
	if err != nil {
		return nil, err
	}
	containers := []summary{}
	for _, entry := range response.GetContainers() {
		containers = append(containers, summarize(entry))
	}
	slices.SortFunc(containers, func(a, b summary) int { return cmp.Compare(a.Handle, b.Handle) })
	return containers, nil
}

// infoOneByOne stands in for BulkInfo on a server that lacks it.
func (s *session) infoOneByOne(ctx context.Context, labels []*proto.Label) (*proto.BulkInfoResponse, error) {
	list, err := ask[*proto.ListResponse](ctx, s, &proto.ListRequest{Labels: labels})
	if err != nil {
		return nil, err
	}
	response := &proto.BulkInfoResponse{}
	for _, handle := range list.GetHandles() {
		entry := &proto.BulkInfoResponse_Entry{Handle: &handle}
		entry.Info, err = ask[*proto.InfoResponse](ctx, s, &proto.InfoRequest{Handle: &handle})
		if errors.Is(err, client.ErrUnknownHandle) {
			continue // destroyed since the List
		} else if errors.As(err, new(*client.Error)) || errors.Is(err, client.ErrUnreachable) && s.fleetURL != "" {
			entry.Error, entry.ErrorCode = new(err.Error()), new(string(fault.ClassOf(err).Kind))
		} else if err != nil {
			return nil, err
		}
		response.Containers = append(response.Containers, entry)
	}
	return response, nil
}

func summarize(entry *proto.BulkInfoResponse_Entry) summary {
	info := entry.GetInfo()
	memory, details := info.GetMemoryStat(), info.GetDetails()
	// The kernel drops inactive page cache before it enforces the limit, so that
	// cache does not count as memory in use.
	charged := memory.GetTotalRss() + memory.GetTotalCache()
	c := summary{
		Handle:    entry.GetHandle(),
		State:     cmp.Or(info.GetState(), "unknown"),
		Blocked:   info.GetBlockedJobIds(),
		Error:     entry.GetError(),
		Address:   info.GetContainerIp(),
		Ports:     []port{},
		Memory:    charged - min(charged, memory.GetTotalInactiveFile()),
		CPU:       time.Duration(info.GetCpuStat().GetUsage()),
		Disk:      info.GetDiskStat().GetBytesUsed(),
		DiskLimit: details.GetLimits().GetDiskBytes(),
		Pids:      details.GetPids(),
		Labels:    map[string]string{},
	}
	if errors.Is(client.EntryError(entry), client.ErrUnavailable) { // its host in the fleet is lost
		c.State = "unreachable"
	}
	if c.main = info.GetMain(); c.main != nil {
		c.Main = &message{c.main}
	}
	limit := memory.GetHierarchicalMemoryLimit()
	if details != nil {
		limit = details.GetLimits().GetMemoryBytes()
		c.CreatedAt = time.Unix(details.GetCreatedAt(), 0).UTC()
	}
	if limit < 1<<62 { // the kernel's "unlimited" is a little under 1<<63
		c.MemoryLimit = limit
	}
	for _, m := range info.GetMappings() {
		c.Ports = append(c.Ports, port{m.GetHostPort(), m.GetContainerPort(), m.GetProtocol().String(), m.GetHostAddress()})
	}
	for _, label := range info.GetLabels() {
		c.Labels[label.GetKey()] = label.GetValue()
	}
	return c
}

// row puts the handle and state before cells, or the error in place of them.
func (c summary) row(cells ...string) []string {
	switch {
	case c.State == "unreachable":
		return []string{c.Handle, c.State}
	case c.Error != "":
		return []string{c.Handle, c.State, c.Error}
	}
	return append([]string{c.Handle, c.state()}, cells...)
}

// state adds to the container's state what is worth knowing of its processes.
func (c summary) state() string {
	notes := mainNotes(c.main)
	switch len(c.Blocked) {
	case 0:
	case 1:
		notes = append(notes, fmt.Sprintf("job %d blocked", c.Blocked[0]))
	default:
		notes = append(notes, fmt.Sprintf("%d jobs blocked", len(c.Blocked)))
	}
	if len(notes) == 0 {
		return c.State
	}
	return c.State + " (" + strings.Join(notes, ", ") + ")"
}

func (c summary) ports() string {
	const most = 3
	var shown []string
	for _, p := range c.Ports[:min(most, len(c.Ports))] {
		text := fmt.Sprintf("%s:%d->%d/%s", p.Address, p.Host, p.Container, strings.ToLower(p.Protocol))
		shown = append(shown, strings.TrimPrefix(text, ":"))
	}
	if len(c.Ports) > most {
		shown = append(shown, fmt.Sprintf("+%d", len(c.Ports)-most))
	}
	return cmp.Or(strings.Join(shown, ","), "-")
}

func (c summary) age() string {
	if c.CreatedAt.IsZero() {
		return "-"
	}
	return formatAge(time.Since(c.CreatedAt))
}

func usage(used, limit uint64) string {
	if limit == 0 {
		return formatSize(used)
	}
	return formatSize(used) + "/" + formatSize(limit)
}

func cpuTime(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.2fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}
