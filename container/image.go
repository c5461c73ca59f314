package container

import (
	"context"

	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/proto"
)

// PullImage fetches an image into the store, or brings it up to date.
func (h *Host) PullImage(ctx context.Context, reference string, progress func(*proto.PullImageResponse)) (*proto.Image, error) {
	pulled, err := h.machines.PullImage(ctx, reference, func(p image.Progress) {
		progress(&proto.PullImageResponse{Layer: &p.Layer, DoneBytes: &p.Done, TotalBytes: &p.Total, Cached: &p.Cached})
	})
	return imageToWire(pulled), err
}

// Images lists the store, and counts which of the given containers stand on each image.
func (h *Host) Images(containers []Container) ([]*proto.Image, error) {
	listed, err := h.machines.Images().List()
	users := map[string]uint32{}
	for _, c := range containers {
		users[c.Image]++
	}
	var images []*proto.Image
	for _, l := range listed {
		wire := imageToWire(l)
		wire.Containers = new(users[l.Digest])
		images = append(images, wire)
	}
	return images, err
}

// RemoveImage deletes an image that no container but a warm one stands on.
func (h *Host) RemoveImage(reference string) error { return h.machines.RemoveImage(reference) }

func imageToWire(i image.Image) *proto.Image {
	return &proto.Image{Reference: &i.Reference, Digest: &i.Digest, SizeBytes: &i.Size, PulledAt: new(i.PulledAt.Unix())}
}
