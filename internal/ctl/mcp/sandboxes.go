package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// lease is how long a sandbox outlives a session that could not destroy it. A grace
// time would not do, because any other client's connection holds that off.
const lease = time.Minute

// A session is one agent's sandboxes.
type session struct {
	Options
	ctx context.Context

	// making is held while a sandbox is made, so that none is missed by the limit or at the end.
	making    sync.Mutex
	mu        sync.Mutex // guards sandboxes and their ports
	sandboxes map[string]*sandbox
}

type sandbox struct {
	handle string
	host   *client.Client
	// ctx ends with the sandbox, and its lease and its listeners with it.
	ctx context.Context
	end context.CancelFunc
	// ports holds the local address of each exposed port.
	ports map[uint16]string
}

type named struct {
	Sandbox string `json:"sandbox" jsonschema:"the name of the sandbox"`
}

type made struct {
	named
	Warning string `json:"warning,omitempty"`
}

func (s *session) create(context.Context, struct{}) (made, error) {
	request := protobuf.CloneOf(s.Template)
	request.NeverReap = new(true)
	return s.add(func(ctx context.Context) (created, error) {
		request.Expiry = newLease()
		response, err := s.Backend.Do(ctx, request)
		container, _ := response.(created)
		return container, err
	})
}

func (s *session) clone(_ context.Context, in named) (result made, err error) {
	original, err := s.find(in.Sandbox)
	if err != nil {
		return result, err
	}
	var clone *proto.CloneResponse
	result, err = s.add(func(ctx context.Context) (created, error) {
		response, err := s.Backend.Do(ctx, &proto.CloneRequest{Handle: &original.handle, Expiry: newLease()})
		clone, _ = response.(*proto.CloneResponse)
		return clone, err
	})
	result.Warning = clone.GetWarning()
	return result, err
}

type created interface {
	GetHandle() string
	GetContainerId() string
}

// add runs on the session's context, so that a cancelled call cannot lose a container.
func (s *session) add(create func(context.Context) (created, error)) (made, error) {
	s.making.Lock()
	defer s.making.Unlock()
	if names := s.names(); len(names) >= s.MaxSandboxes {
		return made{}, fault.Exhausted.New(fmt.Sprintf("this session may have %d sandboxes", s.MaxSandboxes), fmt.Sprintf("destroy one of %q", names))
	}
	container, err := create(s.ctx)
	if err != nil {
		return made{}, err
	}
	host, err := s.Backend.Host(s.ctx, container.GetHandle())
	if err != nil {
		return made{}, err // The lease ends the container.
	}
	box := &sandbox{handle: container.GetHandle(), host: host.WithContainerID(container.GetContainerId()), ports: map[uint16]string{}}
	box.ctx, box.end = context.WithCancel(s.ctx)
	go box.renewLease()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[box.handle] = box
	return made{named: named{box.handle}}, nil
}

func newLease() *proto.Expiry { return &proto.Expiry{TimeMs: new(time.Now().Add(lease).UnixMilli())} }

func (b *sandbox) renewLease() {
	ticks := time.NewTicker(lease / 6)
	defer ticks.Stop()
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-ticks.C:
			// If the server is restarting, the next renewal is still in time.
			_, _ = b.host.Do(b.ctx, &proto.SetExpiryRequest{Handle: &b.handle, Expiry: newLease()})
		}
	}
}

func (s *session) names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.sandboxes))
}

// find knows only the session's own sandboxes, so the agent reaches no other container.
func (s *session) find(name string) (*sandbox, error) {
	s.mu.Lock()
	box := s.sandboxes[name]
	s.mu.Unlock()
	if box == nil {
		return nil, fault.NotFound.New(fmt.Sprintf("there is no sandbox %.64q", name), fmt.Sprintf("this session has %q", s.names()))
	}
	return box, nil
}

func (s *session) destroy(ctx context.Context, in named) (named, error) {
	box, err := s.find(in.Sandbox)
	if err != nil {
		return in, err
	}
	// Without the kill, Destroy would wait for a process that ignores TERM.
	_ = box.host.Stop(ctx, &proto.StopRequest{Handle: &box.handle, Kill: new(true)})
	if err := box.host.Destroy(ctx, box.handle); err != nil && !errors.Is(err, client.ErrUnknownHandle) {
		return in, err
	}
	box.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, box.handle)
	return in, nil
}

func (s *session) destroyAll() (err error) {
	s.making.Lock()
	defer s.making.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), lease)
	defer cancel()
	for _, name := range s.names() {
		_, failure := s.destroy(ctx, named{name})
		err = errors.Join(err, failure)
	}
	return err
}
