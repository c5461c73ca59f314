// Package dea starts apps in Warden containers, as Cloud Foundry's droplet
// execution agent does.
//
// An app comes as a droplet: an archive or directory that is unpacked in
// /home/vcap. Each instance has a container of its own, whose labels hold all
// that is known about it. So an [Agent] keeps no state, and a new one finds the
// instances of an earlier one with [Agent.Instances].
package dea

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/app/handles"
	"github.com/warden/warden/proto"
)

// Hosts is where instances run: one server, or many.
type Hosts interface {
	// Create makes a container on any of the hosts.
	Create(context.Context, *proto.CreateRequest) (*proto.CreateResponse, error)
	// BulkInfo reports on the containers of all hosts.
	BulkInfo(context.Context, *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error)
	// Locate returns the server that has a container, and the address at which
	// the agent reaches that host's mapped ports.
	Locate(ctx context.Context, handle string) (server *client.Client, address string, err error)
}

// Local returns the Hosts of one server on the agent's own machine.
func Local(server *client.Client) Hosts { return local{server} }

type local struct{ *client.Client }

func (l local) Locate(context.Context, string) (*client.Client, string, error) {
	return l.Client, "127.0.0.1", nil
}

// Options configures an [Agent]. The zero value serves for droplets on disk.
type Options struct {
	// CacheDir keeps droplets, each until it has been unused for a week. It is
	// needed for URLs and for BindDroplets.
	CacheDir string
	// BindDroplets mounts a cached archive in the container and unpacks it with
	// the container's tar. The server must see CacheDir at the same path.
	// Otherwise droplets travel over the connection.
	BindDroplets bool
	// CrashDir is where [Instance.Wait] saves a crashed instance's logs. Empty
	// saves none.
	CrashDir string
	// HTTPClient fetches droplets; nil is http.DefaultClient.
	HTTPClient *http.Client
	// Dial makes the connections of health checks; nil is a net.Dialer's.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// An Agent is safe for concurrent use.
type Agent struct {
	hosts   Hosts
	options Options
	cache   *cache
}

// New returns an agent that runs instances on hosts.
func New(hosts Hosts, options Options) *Agent {
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	return &Agent{hosts, options, newCache(options.CacheDir, cmp.Or(options.HTTPClient, http.DefaultClient))}
}

// Instances returns the instances of the named app, or of all apps for "", in
// order of name and index. If some containers cannot be asked, as when their
// host is down, it returns the others along with an error.
func (a *Agent) Instances(ctx context.Context, name string) ([]*Instance, error) {
	filter := &proto.Label{Key: new(nameLabel)}
	if name != "" {
		plain, _ := owner.Cut(name)
		filter.Value = &plain
	}
	entries, err := a.hosts.BulkInfo(ctx, &proto.BulkInfoRequest{Labels: []*proto.Label{filter}})
	if err != nil {
		return nil, err
	}
	var instances []*Instance
	var failures []error
	for _, entry := range entries {
		instance, entryErr := a.instanceOf(ctx, entry)
		switch handle := entry.GetHandle(); {
		case entryErr == nil && name != "" && instance.Name != name:
		case entryErr == nil:
			instances = append(instances, instance)
		case !errors.Is(entryErr, client.ErrUnknownHandle) && couldBeOf(name, handle):
			failures = append(failures, fmt.Errorf("%s: %w", handle, entryErr))
		}
	}
	slices.SortFunc(instances, func(a, b *Instance) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Index, b.Index))
	})
	return instances, errors.Join(failures...)
}

// couldBeOf goes by the handle, for a container whose labels cannot be read.
func couldBeOf(name, handle string) bool {
	app, _, ok := handles.Parse(handle)
	return ok && (name == "" || name == app)
}
