package ctl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// A session holds the streams and global flags of one command. Each line at the
// prompt runs in a copy of the prompt's session, so its flags last for that line.
type session struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	target
	json, trace, exitOnError bool
	atPrompt, completing     bool
	// containerID is the id that --container_id requires of the command's container.
	containerID string

	// started means that cobra has accepted the command line. Its errors have no
	// types, so an error before that is known to be a mistake only by this.
	started bool
	// interrupted means that INT or TERM arrived during the command.
	interrupted bool

	// routers is shared by all copies: the prompt keeps its connections, and with
	// them its containers, from one line to the next.
	routers map[target]router
}

// A target is the server or fleet that the flags name.
type target struct{ socket, fleetURL, tlsDir string }

// A router finds the server for a request.
type router interface {
	// Do sends a request that has a single response.
	Do(context.Context, proto.Payload) (proto.Payload, error)
	// Host returns the server that has a container.
	Host(ctx context.Context, handle string) (*client.Client, error)
	// Hosts returns the live servers by name. A server on its own is named "".
	Hosts(context.Context) (map[string]*client.Client, error)
	Close() error
}

// single routes everything to one server.
type single struct{ *client.Client }

func (s single) Host(context.Context, string) (*client.Client, error) { return s.Client, nil }

func (s single) Hosts(context.Context) (map[string]*client.Client, error) {
	return map[string]*client.Client{"": s.Client}, nil
}

// router returns the way to the session's target. The session closes it.
func (s *session) router(ctx context.Context) (r router, err error) {
	if known, ok := s.routers[s.target]; ok {
		return known, nil
	}
	if s.fleetURL == "" {
		r = single{client.New(s.socket)}
	} else if r, err = s.dialFleet(ctx); err != nil {
		return nil, err
	}
	s.routers[s.target] = r
	return r, nil
}

func (s *session) close() {
	for _, r := range s.routers {
		_ = r.Close() // every request has had its answer
	}
}

// host returns a client for the container that has the handle now. If another
// container takes the handle while the command runs, the client's requests fail
// instead of reaching that one.
func (s *session) host(ctx context.Context, handle string) (*client.Client, error) {
	r, err := s.router(ctx)
	if err != nil {
		return nil, err
	}
	host, err := r.Host(ctx, handle)
	if err != nil {
		return nil, err
	}
	hello, err := host.Hello(ctx)
	tellsIDs := feature.FromWire(hello.GetSupported()).Has(feature.ContainerIDs)
	switch {
	case tellsIDs && s.containerID != "":
		return host.WithContainerID(s.containerID), nil
	case s.containerID != "":
		return nil, cmp.Or(err, feature.Unsupported(feature.Of(feature.ContainerIDs), "the server lacks it"))
	case !tellsIDs:
		// If the server is away, the command finds that out itself, and may wait for it.
		return host, nil
	}
	// Any other failure of Info, such as unreadable statistics, need not stop the command.
	info, err := host.Info(ctx, handle)
	if errors.Is(err, client.ErrUnknownHandle) {
		return nil, err
	}
	return host.WithContainerID(info.GetContainerId()), nil
}

// eachHost visits the live servers in order of name, until one visit fails.
func (s *session) eachHost(ctx context.Context, visit func(name string, host *client.Client) error) error {
	r, err := s.router(ctx)
	if err != nil {
		return err
	}
	hosts, err := r.Hosts(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		if err := visit(name, hosts[name]); err != nil {
			return onHost(name, err)
		}
	}
	return nil
}

// ask sends a request that has a single response, of type R.
func ask[R proto.Payload](ctx context.Context, s *session, request proto.Payload) (response R, err error) {
	r, err := s.router(ctx)
	if err != nil {
		return response, err
	}
	do := r.Do
	if s.containerID != "" && requests.For(request).Target == requests.Container {
		host, err := s.host(ctx, requests.Handle(request))
		if err != nil {
			return response, err
		}
		do = host.Do
	}
	payload, err := do(ctx, request)
	if err != nil {
		return response, err
	}
	return payload.(R), nil // the client checks a response's type
}
