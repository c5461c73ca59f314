package fleet

import (
	"context"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/client"
	"github.com/warden/warden/proto"
)

// Launch is [client.Client.Launch] on the host that [Client.Create] would choose.
func (c *Client) Launch(ctx context.Context, request *proto.LaunchRequest) (*proto.LaunchResponse, error) {
	return c.launch(ctx, request, spread{})
}

func (c *Client) launch(ctx context.Context, request *proto.LaunchRequest, siblings spread) (response *proto.LaunchResponse, err error) {
	placed := &proto.LaunchRequest{}
	protobuf.Merge(placed, request)
	bound, err := c.boundsOf(ctx, request.GetCreate())
	if err != nil {
		return nil, err
	}
	err = c.onHostWithin(ctx, bound, request.GetCreate(), siblings, func(host *client.Client, named *proto.CreateRequest) (err error) {
		placed.Create = named
		response, err = host.Launch(ctx, placed)
		return err
	})
	return response, err
}
