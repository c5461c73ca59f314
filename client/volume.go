package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// CreateVolume makes a volume, unless it exists. A Create that mounts a volume
// makes it too, but with no limit on its size.
func (c *Client) CreateVolume(ctx context.Context, request *proto.CreateVolumeRequest) (*proto.Volume, error) {
	response, err := call[*proto.CreateVolumeResponse](ctx, c, request)
	return response.GetVolume(), err
}

// ListVolumes returns the server's named volumes, in order of name.
func (c *Client) ListVolumes(ctx context.Context) ([]*proto.Volume, error) {
	response, err := call[*proto.ListVolumesResponse](ctx, c, &proto.ListVolumesRequest{})
	return response.GetVolumes(), err
}

// RemoveVolume deletes a volume with all its files. It fails with [ErrWrongState]
// while a container, even a stopped one, mounts the volume.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return send(ctx, c, &proto.RemoveVolumeRequest{Name: &name})
}
