package machine

import (
	"context"
	"errors"
	"io"

	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/internal/storage/image"
)

func (r *resources) acquireImage(ctx context.Context, reference string) (found image.Image, release func(), err error) {
	if !r.config.Server.Features.Has(feature.Images) {
		return image.Image{}, nil, feature.Unsupported(feature.Of(feature.Images), "this server lacks it")
	}
	err = r.disks.WhileRoom(ctx, func(ctx context.Context) error {
		found, release, err = r.images.Acquire(ctx, reference)
		return err
	})
	return found, release, err
}

// retainImage keeps the layers that a machine stands on in the store until its teardown.
func (m *Machine) retainImage() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.allocation.Image == "" || m.releaseImage != nil {
		return nil
	}
	// A server that lacks the feature would take these layers for a directory.
	if err := m.host.useFeature(feature.Images); err != nil {
		return err
	}
	m.image, m.releaseImage, err = m.host.images.Retain(m.allocation.Image, m.allocation.Rootfs.Layers)
	return err
}

// Images returns the image store. Change it with [Host.PullImage] and [Host.RemoveImage].
func (h *Host) Images() *image.Store { return h.resources.images }

// RemoveImage deletes an image that no machine but a warm one stands on.
func (h *Host) RemoveImage(reference string) error {
	err := h.resources.images.Remove(reference)
	if errors.Is(err, image.ErrInUse) {
		h.warm.evictDuring(func(s *stock) bool { return s.template.image.Digest != "" }, func() { err = h.resources.images.Remove(reference) })
	}
	return err
}

// PruneImages is [image.Store.Prune] for all but the configured rootfs. Warm machines give way.
func (h *Host) PruneImages(commits bool) (pruned image.Pruned, err error) {
	configured := h.resources.config.Server.Rootfs
	h.warm.evictDuring(func(s *stock) bool { return s.template.image.Digest != "" && s.template.name != configured },
		func() { pruned, err = h.resources.images.Prune(commits, configured) })
	return pruned, err
}

// SaveImage is [image.Store.Save], given up if the depot runs out of room.
func (h *Host) SaveImage(ctx context.Context, reference, tag string, w io.Writer) error {
	return h.resources.disks.WhileRoom(ctx, func(ctx context.Context) error { return h.resources.images.Save(ctx, reference, tag, w) })
}

// PushImage is [image.Store.Push], given up if the depot runs out of room.
func (h *Host) PushImage(ctx context.Context, reference, destination string, progress func(image.Progress)) (digest string, err error) {
	err = h.resources.disks.WhileRoom(ctx, func(ctx context.Context) error {
		digest, err = h.resources.images.Push(ctx, reference, destination, progress)
		return err
	})
	return digest, err
}
