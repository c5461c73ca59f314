package client

import (
	"context"
	"io"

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

// SaveImage writes a stored image to tar, as a file that "podman load" and "docker
// load" read. After an error, what was written is not whole.
func (c *Client) SaveImage(ctx context.Context, request *proto.SaveImageRequest, tar io.Writer) error {
	_, err := follow(ctx, c, request, func(frame *proto.SaveImageResponse, data bulk) (last bool, err error) {
		if len(data[saveImageData]) > 0 {
			_, err = tar.Write(data[saveImageData])
		}
		return frame.GetEnd(), err
	})
	return err
}

// PushImage sends a stored image to a registry, with the server's credentials, and
// returns its digest there. Unless it is nil, progress is called for each layer.
func (c *Client) PushImage(ctx context.Context, request *proto.PushImageRequest, progress func(*proto.PushImageResponse)) (digest string, err error) {
	last, err := follow(ctx, c, request, func(frame *proto.PushImageResponse, _ bulk) (bool, error) {
		if frame.Digest == nil && progress != nil {
			progress(frame)
		}
		return frame.Digest != nil, nil
	})
	return last.GetDigest(), err
}

// PruneImages removes the images that no container uses.
func (c *Client) PruneImages(ctx context.Context, request *proto.PruneImagesRequest) (*proto.PruneImagesResponse, error) {
	return call[*proto.PruneImagesResponse](ctx, c, request)
}
