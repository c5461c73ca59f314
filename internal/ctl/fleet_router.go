package ctl

import (
	"cmp"
	"context"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/fleet"
	"github.com/warden/warden/internal/fleetapp"
	"github.com/warden/warden/proto"
)

// defaultTLSDir is where the hosts of a fleet usually have their certificates.
const defaultTLSDir = "/etc/warden/tls"

type fleetRouter struct {
	*fleet.Client
	notef func(format string, args ...any)
	// apps is nil until a command needs it.
	apps *fleetapp.Fleet
}

func (s *session) etcdURLs() []string {
	return strings.FieldsFunc(s.fleetURL, func(r rune) bool { return r == ',' || r == ' ' })
}

func (s *session) fleetTLSDir() string { return cmp.Or(s.tlsDir, defaultTLSDir) }

func (s *session) dialFleet(context.Context) (router, error) {
	c, err := fleet.New(s.etcdURLs(), s.fleetTLSDir())
	if err != nil {
		return nil, err
	}
	return &fleetRouter{Client: c, notef: s.notef}, nil
}

// Do says on the side which handles of a List are on lost hosts, since the
// response has no place for that.
func (r *fleetRouter) Do(ctx context.Context, request proto.Payload) (proto.Payload, error) {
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

func (r *fleetRouter) Host(ctx context.Context, handle string) (*client.Client, error) {
	host, err := r.Client.Host(ctx, handle)
	return host.Client, err
}

func (r *fleetRouter) Hosts(ctx context.Context) (map[string]*client.Client, error) {
	hosts, err := r.Client.Hosts(ctx)
	byName := map[string]*client.Client{}
	for _, host := range hosts {
		byName[host.Name] = host.Client
	}
	return byName, err
}

func (r *fleetRouter) Close() error {
	if r.apps != nil {
		_ = r.apps.Close() // never fails
	}
	return r.Client.Close()
}
