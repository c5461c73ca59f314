package server

import (
	"fmt"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/proto"
)

const maxHandle = 1024

// DoPing does nothing.
func (hooks) DoPing(*proto.PingRequest, *proto.PingResponse) error { return nil }

// DoEcho returns its message.
func (hooks) DoEcho(req *proto.EchoRequest, res *proto.EchoResponse) error {
	res.Message = req.Message
	return nil
}

// DoList returns the handles, oldest first.
func (h hooks) DoList(req *proto.ListRequest, res *proto.ListResponse) error {
	for _, c := range h.server.registry.containers() {
		if c.Matches(req.GetLabels()) {
			res.Handles = append(res.Handles, c.Handle())
		}
	}
	return nil
}

// AroundCreate holds the requested handle, so that two Creates cannot both get it.
func (h hooks) AroundCreate(req *proto.CreateRequest, _ *proto.CreateResponse, next func() error) error {
	handle := req.GetHandle()
	if len(handle) > maxHandle {
		return fmt.Errorf("the handle has %d bytes: the limit is %d", len(handle), maxHandle)
	}
	if handle == "" {
		return next()
	}
	release, err := h.server.registry.reserve(handle)
	if err != nil {
		return err
	}
	defer release()
	return next()
}

// DoCreate hands the request to a newborn container, and registers it.
func (h hooks) DoCreate(req *proto.CreateRequest, res *proto.CreateResponse) error {
	c := h.server.host.New()
	created, err := c.Dispatch(h.peer, req)
	if err != nil {
		return err
	}
	if err := h.server.registry.add(h.peer.connection, c, req.GetHandle() != ""); err != nil {
		_, _ = c.Dispatch(nil, &proto.DestroyRequest{Handle: new(c.Handle())}) // Dispatch logs a failure
		return err
	}
	protobuf.Merge(res, created)
	return nil
}
