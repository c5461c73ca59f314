package server

import (
	"slices"

	"github.com/warden/warden/proto"
)

// DoWriteAppFile stores a piece of an app's file.
func (h hooks) DoWriteAppFile(req *proto.WriteAppFileRequest, _ *proto.WriteAppFileResponse) error {
	return h.server.host.AppFiles().Write(req.GetApp(), req.GetFile(), req.GetOffset(), req.GetData(), req.GetMore())
}

// DoReadAppFile reads a piece of an app's file.
func (h hooks) DoReadAppFile(req *proto.ReadAppFileRequest, res *proto.ReadAppFileResponse) error {
	data, more, err := h.server.host.AppFiles().Read(req.GetApp(), req.GetFile(), req.GetOffset())
	res.Data, res.More = data, &more
	return err
}

// DoRemoveAppFiles removes the files that an app no longer needs.
func (h hooks) DoRemoveAppFiles(req *proto.RemoveAppFilesRequest, _ *proto.RemoveAppFilesResponse) error {
	return h.server.host.AppFiles().Remove(req.GetApp(), req.GetKeep())
}

// DoListApps lists the apps with files that the client sees.
func (h hooks) DoListApps(_ *proto.ListAppsRequest, res *proto.ListAppsResponse) error {
	apps, err := h.server.host.AppFiles().Apps()
	res.Apps = slices.DeleteFunc(apps, func(app string) bool { return !h.peer.owner.Sees(app) })
	return err
}

// DoLockApp holds an app's lock until the connection closes.
func (h hooks) DoLockApp(req *proto.LockAppRequest, res *proto.LockAppResponse) error {
	unlock, err := h.server.host.AppFiles().Lock(req.GetApp())
	if err != nil {
		return err
	}
	defer unlock()
	connected := h.peer.Wait()
	if err := h.peer.Send(res); err != nil {
		return err
	}
	<-connected.Done()
	return connected.Err()
}
