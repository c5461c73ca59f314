package fleetapp

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fleet/records"
	"github.com/warden/warden/proto"
)

// nameLabel is the label by which package dea asks for an app's instances.
const nameLabel = "app.name"

type createFunc = func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error)

// hosts is [app.Hosts] for a fleet.
type hosts struct {
	*Fleet

	// mu guards spread, which the placements that have these siblings share.
	mu       sync.Mutex
	siblings []string
	spread   createFunc
}

func (h *hosts) Place(ctx context.Context, request *proto.CreateRequest, placement app.Placement) (*proto.CreateResponse, error) {
	if placement.Beside != "" {
		at, err := h.records.Locate(ctx, placement.Beside)
		if err != nil {
			return nil, err
		}
		return h.client.CreateNear(ctx, at.Host, request)
	}
	create, err := h.spreadFrom(ctx, placement.Siblings)
	if err != nil {
		return nil, err
	}
	return create(ctx, request)
}

func (h *hosts) spreadFrom(ctx context.Context, siblings []string) (createFunc, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spread != nil && slices.Equal(h.siblings, siblings) {
		return h.spread, nil
	}
	var taken []string
	if len(siblings) > 0 {
		name, _, _ := app.ParseHandle(siblings[0])
		placed, err := h.hostsOf(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, handle := range siblings {
			taken = append(taken, placed[handle])
		}
	}
	h.siblings, h.spread = slices.Clone(siblings), h.client.SpreadFrom(taken)
	return h.spread, nil
}

// BulkInfo asks only an app's own hosts about it, if etcd can tell which those are.
func (h *hosts) BulkInfo(ctx context.Context, request *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error) {
	if name := appOf(request); name != "" && owner.Of(name) == owner.None {
		switch placed, err := h.hostsOf(ctx, name); {
		case errors.Is(err, records.ErrAwaited):
		case err != nil || len(placed) == 0:
			return nil, err
		default:
			request = &proto.BulkInfoRequest{Handles: slices.Sorted(maps.Keys(placed)), Labels: request.GetLabels()}
		}
	}
	reply, err := h.client.Do(ctx, request)
	response, _ := reply.(*proto.BulkInfoResponse)
	return response.GetContainers(), err
}

// appOf returns "" unless a request is for all the instances of one app.
func appOf(request *proto.BulkInfoRequest) string {
	for _, label := range request.GetLabels() {
		if label.GetKey() == nameLabel && len(request.GetHandles()) == 0 {
			return label.GetValue()
		}
	}
	return ""
}

func (h *hosts) Locate(ctx context.Context, handle string) (*client.Client, string, error) {
	host, err := h.client.Host(ctx, handle)
	if err != nil {
		return nil, "", err
	}
	address, _, err := net.SplitHostPort(host.Address)
	return host.Client, address, err
}

func (h *hosts) Servers(ctx context.Context) (map[string]*client.Client, error) {
	up, err := h.client.Hosts(ctx)
	servers := map[string]*client.Client{}
	for _, host := range up {
		servers[host.Name] = host.Client
	}
	return servers, err
}
