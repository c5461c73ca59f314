package server

import (
	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/container"
	"github.com/warden/warden/proto"
)

// DoBulkInfo describes the named containers, or all.
func (h hooks) DoBulkInfo(req *proto.BulkInfoRequest, res *proto.BulkInfoResponse) error {
	describe := func(c container.Container) {
		if !c.Matches(req.GetLabels()) {
			return
		}
		info, err := c.Describe(h.server.config.Server.Features)
		entry := &proto.BulkInfoResponse_Entry{Handle: new(c.Handle()), Info: info}
		if c.Destroyed() {
			if len(req.GetHandles()) == 0 {
				return
			}
			entry.Info, err = nil, errUnknownHandle
		}
		if err != nil {
			entry.Error = new(err.Error())
		}
		res.Containers = append(res.Containers, entry)
	}
	if len(req.GetHandles()) == 0 {
		for _, c := range h.server.registry.containers() {
			describe(c)
		}
	}
	seen := map[string]bool{}
	for _, handle := range req.GetHandles() {
		if seen[handle] {
			continue
		}
		seen[handle] = true
		if c, ok := h.server.registry.find(handle); ok {
			describe(c)
		} else {
			res.Containers = append(res.Containers, &proto.BulkInfoResponse_Entry{Handle: &handle, Error: new(errUnknownHandle.Error())})
		}
	}
	return nil
}

// DoCapacity says what the host has and how much of it is promised.
func (h hooks) DoCapacity(_ *proto.CapacityRequest, res *proto.CapacityResponse) error {
	protobuf.Merge(res, h.server.Capacity())
	return nil
}

// DoEvents sends events until the connection closes.
func (h hooks) DoEvents(req *proto.EventsRequest, _ *proto.EventsResponse) error {
	subscription := h.server.events.Subscribe(req.Handle)
	defer subscription.Close()
	ctx := h.peer.Wait()
	for batch := []*proto.EventsResponse{{}}; ; {
		for _, event := range batch {
			// Encoding caches the size in the message, which other readers share.
			if err := h.peer.Send(protobuf.CloneOf(event)); err != nil {
				return err
			}
		}
		var err error
		if batch, err = subscription.Next(ctx); err != nil {
			return err
		}
	}
}
