package ctl

import (
	"cmp"
	"context"
	"net"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/fleet"
	"github.com/warden/warden/proto"
)

// defaultTLSDir is where the hosts of a fleet usually have their certificates.
const defaultTLSDir = "/etc/warden/tls"

type fleetRouter struct {
	*fleet.Client
	notef func(format string, args ...any)
}

func (s *session) etcdURLs() []string {
	return strings.FieldsFunc(s.fleetURL, func(r rune) bool { return r == ',' || r == ' ' })
}

func (s *session) dialFleet(context.Context) (router, error) {
	c, err := fleet.New(s.etcdURLs(), cmp.Or(s.tlsDir, defaultTLSDir))
	if err != nil {
		return nil, err
	}
	return fleetRouter{c, s.notef}, nil
}

// Do says on the side which handles of a List are on lost hosts, since the
// response has no place for that.
func (r fleetRouter) Do(ctx context.Context, request proto.Payload) (proto.Payload, error) {
	list, ok := request.(*proto.ListRequest)
	if !ok {
		return r.Client.Do(ctx, request)
	}
	containers, err := r.List(ctx, list.GetLabels()...)
	if err != nil {
		return nil, err
	}
	response := &proto.ListResponse{}
	for _, c := range containers {
		if c.Err != nil {
			r.notef("%s is on host %s, which is unreachable", c.Handle, c.Host)
		}
		if c.Err == nil || len(list.GetLabels()) == 0 {
			response.Handles = append(response.Handles, c.Handle)
		}
	}
	return response, nil
}

func (r fleetRouter) Host(ctx context.Context, handle string) (*client.Client, error) {
	host, err := r.Client.Host(ctx, handle)
	return host.Client, err
}

func (r fleetRouter) Hosts(ctx context.Context) (map[string]*client.Client, error) {
	hosts, err := r.Client.Hosts(ctx)
	byName := map[string]*client.Client{}
	for _, host := range hosts {
		byName[host.Name] = host.Client
	}
	return byName, err
}

// spreader returns a Create whose containers go to different hosts, if there
// are several. It is safe for concurrent use.
func (s *session) spreader(ctx context.Context) (func(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error), error) {
	r, err := s.router(ctx)
	if err != nil {
		return nil, err
	}
	if f, ok := r.(fleetRouter); ok {
		return f.Spread(), nil
	}
	host, err := r.Host(ctx, "")
	return host.Create, err
}

// hostAddress returns where a container's mapped ports are reached, or "" for a
// server on its own.
func (s *session) hostAddress(ctx context.Context, handle string) (string, error) {
	r, err := s.router(ctx)
	f, ok := r.(fleetRouter)
	if !ok {
		return "", err
	}
	host, err := f.Client.Host(ctx, handle)
	if err != nil {
		return "", err
	}
	address, _, err := net.SplitHostPort(host.Address)
	return address, err
}
