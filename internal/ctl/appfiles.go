package ctl

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/app"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

var errWholeFile = errors.New("the command moves a whole file, so it takes neither --offset nor --more")

// writeAppFile stores standard input.
func (s *session) writeAppFile(ctx context.Context, request *proto.WriteAppFileRequest) error {
	if request.GetOffset() != 0 || request.GetMore() {
		return fault.Invalid.Wrap(errWholeFile)
	}
	return s.onOneServer(ctx, func(server *client.Client) error {
		return app.Upload(ctx, server, request.GetApp(), request.GetFile(), s.stdin)
	})
}

func (s *session) readAppFile(ctx context.Context, request *proto.ReadAppFileRequest) error {
	if request.GetOffset() != 0 {
		return fault.Invalid.Wrap(errWholeFile)
	}
	return s.onOneServer(ctx, func(server *client.Client) error {
		return app.Download(ctx, server, request.GetApp(), request.GetFile(), s.stdout, math.MaxUint64)
	})
}

func (s *session) onOneServer(ctx context.Context, use func(*client.Client) error) error {
	if s.fleetURL != "" {
		return fault.Invalid.Errorf("an app's files are one host's, not a fleet's")
	}
	return s.eachHost(ctx, func(_ string, server *client.Client) error { return use(server) })
}

// holdAppLock keeps other commands from changing an app until it is interrupted.
func (s *session) holdAppLock(ctx context.Context, request *proto.LockAppRequest) error {
	manager, err := s.appManager(ctx)
	if err != nil {
		return err
	}
	held, unlock, err := manager.Lock(ctx, request.GetApp())
	if err != nil {
		return err
	}
	defer unlock()
	s.notef("%s is locked until this command ends.", request.GetApp())
	<-held.Done()
	return untilInterrupted(cmp.Or(ctx.Err(), context.Cause(held)))
}
