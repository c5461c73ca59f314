package container

import (
	"context"
	"io"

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

// PruneImages deletes the images that no container but a warm one stands on.
func (h *Host) PruneImages(req *proto.PruneImagesRequest, res *proto.PruneImagesResponse) error {
	pruned, err := h.machines.PruneImages(req.GetAll())
	res.Removed, res.FreedBytes, res.KeptCommits = pruned.References, &pruned.Freed, new(uint32(pruned.KeptCommits))
	return err
}

// SaveImage writes a stored image as a tar file.
func (h *Host) SaveImage(ctx context.Context, req *proto.SaveImageRequest, w io.Writer) error {
	return h.machines.SaveImage(ctx, req.GetReference(), req.GetTag(), w)
}

// PushImage sends a stored image to a registry, and returns its digest there.
func (h *Host) PushImage(ctx context.Context, req *proto.PushImageRequest, progress func(*proto.PushImageResponse)) (string, error) {
	return h.machines.PushImage(ctx, req.GetReference(), req.GetDestination(), func(p image.Progress) {
		progress(&proto.PushImageResponse{Layer: &p.Layer, SizeBytes: &p.Total, Cached: &p.Cached})
	})
}

func imageToWire(i image.Image) *proto.Image {
	return &proto.Image{
		Reference: &i.Reference, Digest: &i.Digest, SizeBytes: &i.Size, PulledAt: new(i.PulledAt.Unix()),
		OwnSizeBytes: nonZero(i.OwnSize), Labels: labelsToWire(i.Labels),
	}
}
