package dea

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/warden/warden/client"
	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/proto"
)

// bind ties the instance to the container that info describes. Its handle may
// pass to another container, which the instance must then leave alone.
func (i *Instance) bind(server *client.Client, info *proto.InfoResponse) {
	i.server, i.directory = server.WithContainerID(info.GetContainerId()), path.Base(info.GetContainerPath())
}

// info fails with [client.ErrUnknownHandle] if the instance's container is gone.
// It compares directories for the sake of servers that cannot check ids.
func (i *Instance) info(ctx context.Context) (*proto.InfoResponse, error) {
	info, err := i.server.Info(ctx, i.Handle)
	if err == nil && path.Base(info.GetContainerPath()) != i.directory {
		return nil, client.ErrUnknownHandle
	}
	return info, err
}

// ifPresent sends a request unless the instance's container is gone. A container
// whose statistics cannot be read is still there.
func (i *Instance) ifPresent(ctx context.Context, request func() error) error {
	_, err := i.info(ctx)
	if err == nil || errors.Is(err, client.ErrInternal) {
		err = request()
	}
	return unlessGone(err)
}

// destroy outlasts a restart of the server.
func (i *Instance) destroy(ctx context.Context) error {
	return persist(ctx, func() error {
		return i.ifPresent(ctx, func() error { return i.server.Destroy(ctx, i.Handle) })
	})
}

func unlessGone(err error) error {
	if errors.Is(err, client.ErrUnknownHandle) {
		return nil
	}
	return err
}

// persist repeats a request that is safe to repeat for as long as the server is
// away or has too many connections.
func persist(ctx context.Context, request func() error) (err error) {
	if cause := poll(ctx, func() bool {
		err = request()
		return !errors.Is(err, client.ErrUnavailable) && fault.ClassOf(err) != fault.Exhausted.Of("")
	}); cause != nil {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return err
}
