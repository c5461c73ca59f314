package container

import (
	"context"

	"github.com/warden/warden/internal/storage/volume"
	"github.com/warden/warden/proto"
)

// CreateVolume makes a volume, unless it exists.
func (h *Host) CreateVolume(ctx context.Context, req *proto.CreateVolumeRequest) (*proto.Volume, error) {
	created, err := h.machines.CreateVolume(ctx, volume.Spec{Name: req.GetName(), Size: req.GetSizeBytes()})
	if err != nil {
		return nil, err
	}
	return volumeToWire(created), nil
}

// Volumes lists the named volumes in order of name.
func (h *Host) Volumes() []*proto.Volume {
	var volumes []*proto.Volume
	for _, v := range h.machines.Volumes().List() {
		volumes = append(volumes, volumeToWire(v))
	}
	return volumes
}

// RemoveVolume deletes a volume that no container mounts.
func (h *Host) RemoveVolume(ctx context.Context, name string) error {
	return h.machines.Volumes().Remove(ctx, name)
}

func volumeToWire(v volume.Info) *proto.Volume {
	wire := &proto.Volume{Name: &v.Name, Handles: v.Handles}
	if !v.CreatedAt.IsZero() { // A damaged record has none.
		wire.CreatedAt = new(v.CreatedAt.Unix())
	}
	if v.Size != 0 {
		wire.SizeBytes, wire.UsedBytes = &v.Size, &v.Used
	}
	return wire
}
