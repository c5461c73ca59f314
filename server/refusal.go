package server

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/feature"
	"github.com/warden/warden/proto"
)

// maxErrorText keeps an error that quotes its request from growing with it.
const maxErrorText = 16 << 10

// errorResponse is where errors become part of the protocol. The features are
// those that the client has agreed on.
func errorResponse(err error, features compat.Features) *proto.ErrorResponse {
	text, advice := err.Error(), fault.Advice(err)
	switch {
	case advice != "":
	case isOutOfDescriptors(err):
		advice = "the server is out of file descriptors: destroy containers, close connections, or raise its nofile limit"
	case errors.Is(err, unix.ENOSPC):
		advice = "a disk is full: destroy containers, or free space on the depot's filesystem"
	}
	res := &proto.ErrorResponse{Message: new(text[:min(len(text), maxErrorText)])}
	if advice != "" {
		res.Data = &advice
	}
	if features.Has(feature.ErrorCodes) {
		class := classOf(err)
		if res.Code = new(string(class.Kind)); class.Subject != "" {
			res.Subject = new(string(class.Subject))
		}
	}
	return res
}

// classOf adds the errors of the frame reader, which have no class of their own.
func classOf(err error) fault.Class {
	if errors.Is(err, proto.ErrBadFrame) || errors.Is(err, proto.ErrFrameTooLarge) {
		return fault.Invalid.Of("")
	}
	return fault.ClassOf(err)
}

func (c *connection) errorResponse(err error) *proto.ErrorResponse {
	res := errorResponse(err, c.greeting.Load().features)
	if c.restricted() {
		for _, text := range []*string{res.Message, cmp.Or(res.Data, new(string))} {
			*text = strings.ReplaceAll(*text, string(c.owner), "")
		}
	}
	return res
}
