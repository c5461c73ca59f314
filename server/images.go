package server

import (
	"bufio"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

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

// DoPruneImages deletes the images that no container stands on.
func (h hooks) DoPruneImages(req *proto.PruneImagesRequest, res *proto.PruneImagesResponse) error {
	return h.server.host.PruneImages(req, res)
}

// DoPushImage sends an image to a registry and reports each layer.
func (h hooks) DoPushImage(req *proto.PushImageRequest, res *proto.PushImageResponse) error {
	digest, err := h.server.host.PushImage(h.peer.Wait(), req, func(frame *proto.PushImageResponse) {
		_ = h.peer.Send(frame) // a failure ends the context
	})
	res.Digest = &digest
	return err
}

// DoSaveImage sends an image as a tar file.
func (h hooks) DoSaveImage(req *proto.SaveImageRequest, res *proto.SaveImageResponse) error {
	pieces := bufio.NewWriterSize(imageWriter{h.peer}, imagePieceSize)
	if err := h.server.host.SaveImage(h.peer.Wait(), req, pieces); err != nil {
		return err
	}
	res.End = new(true)
	return pieces.Flush()
}

const (
	imagePieceSize                  = 512 << 10
	imageDataField protowire.Number = 1
)

type imageWriter struct{ peer *request }

func (w imageWriter) Write(data []byte) (int, error) {
	return len(data), w.peer.SendWith(&proto.SaveImageResponse{}, imageDataField, data)
}
