package main

import (
	"context"
	"errors"

	"github.com/warden/warden/server"
)

func startInFleet(context.Context, server.Options) (*server.Server, func(), <-chan error, error) {
	return nil, nil, nil, errors.New("this build cannot join a fleet")
}
