package server

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// maxFields bounds what decoding can cost: an empty nested message takes two
// bytes on the wire and fifty times that in memory.
const maxFields = 1 << 16

// hooks serves the requests that concern no container. Its
// exported methods are the hooks that package dispatch describes.
type hooks struct {
	server *Server
	peer   *request
}

func (s *Server) handle(x *request, message *proto.Message) (proto.Payload, error) {
	began := time.Now()
	req, err := x.read(message)
	if err != nil {
		s.metrics.observe(0, began, err)
		return nil, err
	}
	x.begin(req)
	t := message.GetType()
	spec := requests.Of(t)
	if !spec.Handshake {
		s.registry.classify(x.connection, spec.Observer)
	}
	res, err := s.route(x, spec, req, message.ContainerId)
	s.metrics.observe(t, began, err)
	if p, ok := errors.AsType[*dispatch.Panic](err); ok {
		s.log.Error("a hook panicked", "request", dispatch.Name(t), "panic", p.Value, "stack", string(p.Stack))
	}
	return res, err
}

func decode(message *proto.Message) (proto.Payload, error) {
	for rest, fields := message.GetPayload(), 0; len(rest) > 0; fields++ {
		_, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			break // Request says what is wrong
		}
		if fields == maxFields {
			return nil, fault.Invalid.Errorf("too many fields in the request: the limit is %d", maxFields)
		}
		rest = rest[length:]
	}
	req, err := message.Request()
	if errors.Is(err, proto.ErrUnknownType) {
		return nil, fault.Unsupported.Wrap(err)
	}
	return req, fault.Invalid.Wrap(err)
}

// route serves a request. Unless it is nil, containerID is the id that the
// request's container must have.
func (s *Server) route(x *request, spec requests.Spec, req proto.Payload, containerID *string) (proto.Payload, error) {
	if err := cmp.Or(s.permit(spec, req), s.permitContainerID(spec, containerID)); err != nil {
		return nil, err
	}
	if spec.Target == requests.Container {
		e, err := s.registry.name(x.connection, requests.Handle(req), containerID)
		if err != nil {
			return nil, err
		}
		if clone, ok := req.(*proto.CloneRequest); ok {
			return s.create(x, req, clone.GetNewHandle(), s.host.NewClone(e.Container))
		}
		res, err := e.Dispatch(x, req)
		s.registry.update(e, spec.Reserves)
		return res, err
	}
	if create, ok := feature.Creation(req); ok {
		return s.create(x, req, create.GetHandle(), s.host.New())
	}
	began := time.Now()
	res, err := s.table.Dispatch(hooks{s, x}, req)
	s.log.Debug(dispatch.Name(spec.Type), "took", time.Since(began), "error", err)
	return res, err
}

// create hands the request to a newborn container and registers it. The handle is
// held meanwhile, so that two Creates cannot both get it.
func (s *Server) create(x *request, req proto.Payload, handle string, c container.Container) (proto.Payload, error) {
	named := handle != ""
	if named {
		release, err := s.registry.reserve(handle)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	res, err := c.Dispatch(x, req)
	if err != nil {
		return nil, err
	}
	if err := s.registry.add(x.connection, c, named); err != nil {
		_, _ = c.Dispatch(nil, &proto.DestroyRequest{Handle: new(c.Handle())}) // Dispatch logs a failure.
		return nil, err
	}
	c.Registered(func() { s.registry.condemn(c) })
	return res, nil
}

// permit refuses a request that this server, its depot or its fleet cannot serve.
func (s *Server) permit(spec requests.Spec, req proto.Payload) error {
	// A read-only server does not connect to its containers' inits, which is where
	// the files and the events of a stream would come from.
	if err := s.host.ReadOnly(); err != nil && (!spec.ReadOnly || spec.Stream != requests.NoStream) {
		return err
	}
	needs := feature.UsedBy(req)
	if len(needs) == 0 {
		return nil
	}
	if err := s.require(needs); err != nil {
		return err
	}
	if s.gate != nil {
		return s.gate(needs)
	}
	return nil
}

// permitContainerID refuses a precondition that would otherwise be ignored. It
// stores nothing, so it need not wait until a fleet has finalized the feature.
func (s *Server) permitContainerID(spec requests.Spec, containerID *string) error {
	switch {
	case containerID == nil:
		return nil
	case spec.Target != requests.Container:
		return fault.Invalid.Errorf("%s takes no container_id: it is not a request for one container", spec.Type)
	}
	return s.require(feature.Of(feature.ContainerIDs))
}

func (s *Server) require(features compat.Features) error {
	if missing := features.Minus(s.config.Server.Features); len(missing) > 0 {
		return fault.Advise(feature.Unsupported(missing, "this server lacks it"), "take it out of server.disabled_features")
	}
	return nil
}
