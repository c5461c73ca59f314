package server

import (
	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/container"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// DoBulkInfo describes the named containers, or all.
func (h hooks) DoBulkInfo(req *proto.BulkInfoRequest, res *proto.BulkInfoResponse) error {
	features := h.server.config.Server.Features
	if !h.peer.Features().Has(feature.ContainerIDs) {
		features = features.Minus(feature.Of(feature.ContainerIDs))
	}
	fail := func(handle string, err error) {
		refusal := h.peer.errorResponse(err)
		res.Containers = append(res.Containers, &proto.BulkInfoResponse_Entry{
			Handle: &handle, Error: refusal.Message, ErrorCode: refusal.Code, ErrorSubject: refusal.Subject,
		})
	}
	describe := func(c container.Container) {
		if !c.Matches(req.GetLabels()) {
			return
		}
		switch info, err := c.Describe(features); {
		case c.Destroyed() && len(req.GetHandles()) == 0:
		case c.Destroyed():
			fail(c.Handle(), errUnknownHandle)
		case err != nil:
			fail(c.Handle(), err)
		default:
			res.Containers = append(res.Containers, &proto.BulkInfoResponse_Entry{Handle: new(c.Handle()), Info: info})
		}
	}
	if len(req.GetHandles()) == 0 {
		for _, c := range h.containers() {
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
			fail(handle, errUnknownHandle)
		}
	}
	return nil
}

// DoCapacity says what the host has and how much of it is promised. To an owner, it
// says that of the owner's quota.
func (h hooks) DoCapacity(_ *proto.CapacityRequest, res *proto.CapacityResponse) error {
	if h.peer.restricted() {
		protobuf.Merge(res, h.server.host.QuotaCapacity(h.peer.owner))
	} else {
		protobuf.Merge(res, h.server.Capacity())
	}
	return nil
}

// DoEvents sends events until the connection closes.
func (h hooks) DoEvents(req *proto.EventsRequest, _ *proto.EventsResponse) error {
	subscription := h.server.events.Subscribe(func(handle string) bool {
		return h.peer.owner.Sees(handle) && (req.Handle == nil || handle == req.GetHandle())
	})
	defer subscription.Close()
	ctx := h.peer.Wait()
	for batch := []*proto.EventsResponse{{}}; ; {
		for _, event := range batch {
			// Other subscribers share the event, and encoding caches its size in it.
			event = protobuf.CloneOf(event)
			if !h.peer.Features().Has(feature.ContainerIDs) {
				event.ContainerId = nil
			}
			if err := h.peer.Send(event); err != nil {
				return err
			}
		}
		var err error
		if batch, err = subscription.Next(ctx); err != nil {
			return err
		}
	}
}
