package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// ListImages returns the images in the server's store.
func (c *Client) ListImages(ctx context.Context) ([]*proto.Image, error) {
	response, err := call[*proto.ListImagesResponse](ctx, c, &proto.ListImagesRequest{})
	return response.GetImages(), err
}

// RemoveImage removes an image that no container uses.
func (c *Client) RemoveImage(ctx context.Context, reference string) error {
	return send(ctx, c, &proto.RemoveImageRequest{Reference: &reference})
}

// PullImage brings docker://REF, oci:DIR or docker-archive:FILE into the server's
// store; paths are the server's. Unless it is nil, progress is called for each layer.
func (c *Client) PullImage(ctx context.Context, reference string, progress func(*proto.PullImageResponse)) (*proto.Image, error) {
	last, err := follow(ctx, c, &proto.PullImageRequest{Reference: &reference}, func(frame *proto.PullImageResponse, _ bulk) (bool, error) {
		if frame.Image == nil && progress != nil {
			progress(frame)
		}
		return frame.Image != nil, nil
	})
	return last.GetImage(), err
}
