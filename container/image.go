package container

import (
	"context"
	"errors"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/image"
	"github.com/warden/warden/proto"
)

func (h *Host) acquireImage(ctx context.Context, reference string) (image.Image, func(), error) {
	if !h.config.Server.Features.Has(feature.Images) {
		return image.Image{}, nil, feature.Unsupported(feature.Of(feature.Images), "this server lacks it")
	}
	return h.images.Acquire(ctx, reference)
}

// retainImage keeps the layers that a shell stands on in the store until its teardown.
func (h *Host) retainImage(s *shell) (err error) {
	if s.Image == "" {
		return nil
	}
	// A server that lacks the feature would take this shell's layers for a directory.
	if err := h.use(feature.Images); err != nil {
		return err
	}
	s.image, s.releaseImage, err = h.images.Retain(s.Image)
	return err
}

// PullImage fetches an image into the store, or brings it up to date.
func (h *Host) PullImage(ctx context.Context, reference string, progress func(*proto.PullImageResponse)) (*proto.Image, error) {
	pulled, err := h.images.Pull(ctx, reference, func(p image.Progress) {
		progress(&proto.PullImageResponse{Layer: &p.Layer, DoneBytes: &p.Done, TotalBytes: &p.Total, Cached: &p.Cached})
	})
	return imageToWire(pulled), err
}

// Images lists the store, and counts which of the given containers stand on each image.
func (h *Host) Images(containers []Container) ([]*proto.Image, error) {
	listed, err := h.images.List()
	users := map[string]uint32{}
	for _, c := range containers {
		users[c.Image]++
	}
	var images []*proto.Image
	for _, l := range listed {
		wire := imageToWire(l.Image)
		wire.Containers = new(users[l.Digest])
		images = append(images, wire)
	}
	return images, err
}

// RemoveImage deletes an image that no container but a warm one stands on.
func (h *Host) RemoveImage(reference string) error {
	err := h.images.Remove(reference)
	if errors.Is(err, image.ErrInUse) {
		h.warm.without(func(s *shelf) bool { return s.image.Digest != "" }, func() { err = h.images.Remove(reference) })
	}
	return err
}

func imageToWire(i image.Image) *proto.Image {
	return &proto.Image{Reference: &i.Reference, Digest: &i.Digest, SizeBytes: &i.Size, PulledAt: new(i.PulledAt.Unix())}
}
