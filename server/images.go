package server

import (
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// DoPullImage fetches an image and reports its progress.
func (h hooks) DoPullImage(req *proto.PullImageRequest, res *proto.PullImageResponse) (err error) {
	// Others may wait on the same layers, so a slow client loses frames of
	// progress instead of holding up the pull.
	ctx, frames := h.peer.Wait(), make(chan *proto.PullImageResponse, 1024)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for frame := range frames {
			_ = h.peer.Send(frame) // a failure ends ctx
		}
	}()
	defer func() { close(frames); <-sent }()
	res.Image, err = h.server.host.PullImage(ctx, req.GetReference(), func(frame *proto.PullImageResponse) {
		select {
		case frames <- frame:
		default:
		}
	})
	return err
}

// DoListImages lists the store.
func (h hooks) DoListImages(_ *proto.ListImagesRequest, res *proto.ListImagesResponse) (err error) {
	if err := h.server.host.ReadOnly(); err != nil {
		return err // The feature that this server lacks may have changed the store.
	}
	res.Images, err = h.server.host.Images(h.containers())
	if client := h.peer.client(); h.peer.restricted() {
		res.Images = slices.DeleteFunc(res.Images, func(i *proto.Image) bool {
			return !client.Owns(i.GetReference()) && !client.Offered(i.GetReference())
		})
	}
	return err
}

// DoRemoveImage deletes an image that no container stands on.
func (h hooks) DoRemoveImage(req *proto.RemoveImageRequest, _ *proto.RemoveImageResponse) error {
	if h.peer.restricted() && !h.peer.client().Owns(req.GetReference()) {
		return fault.Denied.Of(fault.Image).Errorf("%.200q is offered to all users, so only root can remove it", req.GetReference())
	}
	return h.server.host.RemoveImage(req.GetReference())
}
