package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// Commit stores a container's files as the image local:NAME, which a Create on
// the same server can name as its rootfs.
func (c *Client) Commit(ctx context.Context, request *proto.CommitRequest) (*proto.Image, error) {
	response, err := call[*proto.CommitResponse](ctx, c, request)
	return response.GetImage(), err
}

// Clone makes an independent container with the files and limits of another.
func (c *Client) Clone(ctx context.Context, request *proto.CloneRequest) (*proto.CloneResponse, error) {
	return call[*proto.CloneResponse](ctx, c, request)
}
