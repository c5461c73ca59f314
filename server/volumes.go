package server

import (
	"context"
	"slices"

	"github.com/warden/warden/proto"
)

// DoCreateVolume makes a volume, unless it exists.
func (h hooks) DoCreateVolume(req *proto.CreateVolumeRequest, res *proto.CreateVolumeResponse) (err error) {
	res.Volume, err = h.server.host.CreateVolume(h.peer.UntilDrain(), req)
	return err
}

// DoListVolumes lists the named volumes that the client sees.
func (h hooks) DoListVolumes(_ *proto.ListVolumesRequest, res *proto.ListVolumesResponse) error {
	if err := h.server.host.ReadOnly(); err != nil {
		return err // Such a server has not taken them up.
	}
	res.Volumes = slices.DeleteFunc(h.server.host.Volumes(), func(v *proto.Volume) bool { return !h.peer.owner.Sees(v.GetName()) })
	return nil
}

// DoRemoveVolume deletes a volume that no container mounts. Once begun, it is not given up.
func (h hooks) DoRemoveVolume(req *proto.RemoveVolumeRequest, _ *proto.RemoveVolumeResponse) error {
	return h.server.host.RemoveVolume(context.Background(), req.GetName())
}
