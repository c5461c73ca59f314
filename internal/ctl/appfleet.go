package ctl

import (
	"context"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/proto"
)

// fleetApps returns the hosts of the session's fleet, and its store if it has one.
func (s *session) fleetApps(ctx context.Context) (app.Hosts, app.Store, error) {
	r, err := s.router(ctx)
	if err != nil {
		return nil, nil, err
	}
	create, err := s.spreader(ctx)
	return fleetHosts{s, r, create}, nil, err
}

type fleetHosts struct {
	session *session
	router  router
	create  func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error)
}

func (h fleetHosts) Place(ctx context.Context, request *proto.CreateRequest, _ app.Placement) (*proto.CreateResponse, error) {
	return h.create(ctx, request)
}

func (h fleetHosts) BulkInfo(ctx context.Context, request *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error) {
	response, err := ask[*proto.BulkInfoResponse](ctx, h.session, request)
	return response.GetContainers(), err
}

func (h fleetHosts) Locate(ctx context.Context, handle string) (*client.Client, string, error) {
	server, err := h.router.Host(ctx, handle)
	if err != nil {
		return nil, "", err
	}
	address, err := h.session.hostAddress(ctx, handle)
	return server, address, err
}

func (h fleetHosts) Servers(ctx context.Context) (map[string]*client.Client, error) {
	return h.router.Hosts(ctx)
}
