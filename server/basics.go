package server

import (
	"github.com/warden/warden/proto"
)

// DoPing does nothing.
func (hooks) DoPing(*proto.PingRequest, *proto.PingResponse) error { return nil }

// DoEcho returns its message.
func (hooks) DoEcho(req *proto.EchoRequest, res *proto.EchoResponse) error {
	res.Message = req.Message
	return nil
}

// DoList returns the handles, oldest first.
func (h hooks) DoList(req *proto.ListRequest, res *proto.ListResponse) error {
	for _, c := range h.containers() {
		if c.Matches(req.GetLabels()) {
			res.Handles = append(res.Handles, c.Handle())
		}
	}
	return nil
}
