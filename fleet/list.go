package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// A Container is a handle and where it is.
type Container struct {
	Handle, Host string
	// Err says why the host is unreachable. It is nil if the host answered.
	Err error
}

// List returns the containers of all hosts that have all the labels, by handle.
// An unreachable host's labels are unknown, so all its containers are included.
// If etcd has lost its record of them, List fails with [client.ErrUnavailable].
func (c *Client) List(ctx context.Context, labels ...*proto.Label) ([]Container, error) {
	answers, err := askAll[*proto.ListResponse](ctx, c, &proto.ListRequest{Labels: labels})
	if err != nil {
		return nil, err
	}
	var containers []Container
	for _, a := range answers {
		for _, handle := range slices.Concat(a.response.GetHandles(), a.lost) {
			containers = append(containers, Container{handle, a.host, a.err})
		}
	}
	slices.SortStableFunc(containers, func(a, b Container) int { return cmp.Compare(a.Handle, b.Handle) })
	return containers, nil
}

func (c *Client) listHandles(ctx context.Context, request *proto.ListRequest) (*proto.ListResponse, error) {
	containers, err := c.List(ctx, request.GetLabels()...)
	response := &proto.ListResponse{}
	for _, container := range containers {
		if container.Err == nil || len(request.GetLabels()) == 0 {
			response.Handles = append(response.Handles, container.Handle)
		}
	}
	return response, err
}

func (c *Client) bulkInfo(ctx context.Context, request *proto.BulkInfoRequest) (*proto.BulkInfoResponse, error) {
	if len(request.GetHandles()) > 0 {
		return c.bulkInfoOf(ctx, request)
	}
	answers, err := askAll[*proto.BulkInfoResponse](ctx, c, request)
	all := &proto.BulkInfoResponse{}
	for _, a := range answers {
		all.Containers = append(all.Containers, a.response.GetContainers()...)
		for _, handle := range a.lost {
			all.Containers = append(all.Containers, failedEntry(handle, a.err))
		}
	}
	return all, err
}

// bulkInfoOf asks only the hosts that have the named containers.
func (c *Client) bulkInfoOf(ctx context.Context, request *proto.BulkInfoRequest) (*proto.BulkInfoResponse, error) {
	entries := map[string]*proto.BulkInfoResponse_Entry{}
	byHost := map[Host][]string{}
	for _, handle := range request.GetHandles() {
		host, err := c.Host(ctx, handle)
		switch {
		case err == nil:
			byHost[host] = append(byHost[host], handle)
		case errors.Is(err, client.ErrUnknownHandle), errors.Is(err, client.ErrUnreachable):
			entries[handle] = failedEntry(handle, err)
		default:
			return nil, err
		}
	}
	for host, handles := range byHost {
		response, lost, err := ask[*proto.BulkInfoResponse](ctx, host, &proto.BulkInfoRequest{Handles: handles, Labels: request.GetLabels()})
		if lost {
			for _, handle := range handles {
				entries[handle] = failedEntry(handle, err)
			}
		} else if err != nil {
			return nil, err
		}
		for _, entry := range response.GetContainers() {
			entries[entry.GetHandle()] = entry
		}
	}
	all := &proto.BulkInfoResponse{}
	for _, handle := range request.GetHandles() {
		if entry, selected := entries[handle]; selected {
			all.Containers = append(all.Containers, entry)
		}
	}
	return all, nil
}

func failedEntry(handle string, err error) *proto.BulkInfoResponse_Entry {
	class := fault.ClassOf(err)
	entry := &proto.BulkInfoResponse_Entry{Handle: &handle, Error: new(err.Error()), ErrorCode: new(string(class.Kind))}
	if class.Subject != "" {
		entry.ErrorSubject = new(string(class.Subject))
	}
	return entry
}

func (c *Client) capacity(ctx context.Context) (*proto.CapacityResponse, error) {
	answers, err := askAll[*proto.CapacityResponse](ctx, c, &proto.CapacityRequest{})
	total := &proto.CapacityResponse{}
	for _, a := range answers {
		add(&total.MemoryBytes, a.response.GetMemoryBytes())
		add(&total.MemoryReservedBytes, a.response.GetMemoryReservedBytes())
		add(&total.DiskBytes, a.response.GetDiskBytes())
		add(&total.DiskFreeBytes, a.response.GetDiskFreeBytes())
		add(&total.DiskReservedBytes, a.response.GetDiskReservedBytes())
		add(&total.Cpus, a.response.GetCpus())
		add(&total.Containers, a.response.GetContainers())
		add(&total.MaxContainers, a.response.GetMaxContainers())
		add(&total.Ports, a.response.GetPorts())
		add(&total.PortsFree, a.response.GetPortsFree())
	}
	return total, err
}

// add adds n to an optional field, stopping at the type's maximum.
func add[N uint32 | uint64](field **N, n N) {
	if *field == nil {
		*field = new(N)
	}
	**field += min(n, ^**field)
}
