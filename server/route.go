package server

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/warden/warden/internal/dispatch"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// maxFields bounds what decoding can cost: an empty nested message takes two
// bytes on the wire and fifty times that in memory.
const maxFields = 1 << 16

var (
	// readOnlyRequests are what a server that cannot write its depot still serves.
	readOnlyRequests = []proto.Message_Type{
		proto.Message_Ping, proto.Message_Echo, proto.Message_List, proto.Message_Info,
		proto.Message_Hello, proto.Message_Features, proto.Message_BulkInfo, proto.Message_Capacity,
	}
	// observerRequests are those of a monitor, which must not keep every container alive.
	observerRequests = []proto.Message_Type{proto.Message_BulkInfo, proto.Message_Events, proto.Message_Features, proto.Message_Capacity}
)

// hooks serves the requests that concern no container. Its
// exported methods are the hooks that package dispatch describes.
type hooks struct {
	server *Server
	peer   *request
}

func (s *Server) handle(x *request, message *proto.Message) (proto.Payload, error) {
	began := time.Now()
	req, err := decode(message)
	if err != nil {
		s.metrics.observe(0, began, err)
		return nil, err
	}
	t := message.GetType()
	if t != proto.Message_Hello {
		s.registry.classify(x.connection, slices.Contains(observerRequests, t))
	}
	res, err := s.route(x, t, req)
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
			return nil, fmt.Errorf("too many fields in the request: the limit is %d", maxFields)
		}
		rest = rest[length:]
	}
	return message.Request()
}

func (s *Server) route(x *request, t proto.Message_Type, req proto.Payload) (proto.Payload, error) {
	if err := s.permit(t, req); err != nil {
		return nil, err
	}
	if s.table.Handles(t) {
		began := time.Now()
		res, err := s.table.Dispatch(hooks{s, x}, req)
		s.log.Debug(dispatch.Name(t), "took", time.Since(began), "error", err)
		return res, err
	}
	if create, ok := req.(*proto.CreateRequest); ok {
		return s.create(x, create)
	}
	named, ok := req.(interface{ GetHandle() string })
	if !ok {
		return nil, fmt.Errorf("%w %d", proto.ErrUnknownType, t)
	}
	e, err := s.registry.name(x.connection, named.GetHandle())
	if err != nil {
		return nil, err
	}
	res, err := e.Dispatch(x, req)
	s.registry.update(e, t)
	return res, err
}

// create hands the request to a newborn container and registers it. The handle is
// held meanwhile, so that two Creates cannot both get it.
func (s *Server) create(x *request, req *proto.CreateRequest) (proto.Payload, error) {
	named := req.GetHandle() != ""
	if named {
		release, err := s.registry.reserve(req.GetHandle())
		if err != nil {
			return nil, err
		}
		defer release()
	}
	c := s.host.New()
	res, err := c.Dispatch(x, req)
	if err != nil {
		return nil, err
	}
	if err := s.registry.add(x.connection, c, named); err != nil {
		_, _ = c.Dispatch(nil, &proto.DestroyRequest{Handle: new(c.Handle())}) // Dispatch logs a failure.
		return nil, err
	}
	return res, nil
}

// permit refuses a request that this server, its depot or its fleet is not fit for.
func (s *Server) permit(t proto.Message_Type, req proto.Payload) error {
	if err := s.host.ReadOnly(); err != nil && !slices.Contains(readOnlyRequests, t) {
		return err
	}
	needs := feature.UsedBy(req)
	if len(needs) == 0 {
		return nil
	}
	if missing := needs.Minus(s.config.Server.Features); len(missing) > 0 {
		return fault.Advise(feature.Unsupported(missing, "this server lacks it"), "take it out of server.disabled_features")
	}
	if s.gate != nil {
		return s.gate(needs)
	}
	return nil
}
