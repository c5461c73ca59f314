package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// Launch makes a container and starts its main process, or does neither. It
// returns once that process runs. [Client.Info] tells how it fares.
func (c *Client) Launch(ctx context.Context, request *proto.LaunchRequest) (*proto.LaunchResponse, error) {
	return call[*proto.LaunchResponse](ctx, c, request)
}
