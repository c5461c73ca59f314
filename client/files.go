package client

import (
	"bytes"
	"context"
	"io"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/warden/warden/proto"
)

// CopyIn copies from the server's host into a container. A trailing slash on src
// copies a directory's contents.
func (c *Client) CopyIn(ctx context.Context, handle, src, dst string) error {
	return send(ctx, c, &proto.CopyInRequest{Handle: &handle, SrcPath: &src, DstPath: &dst})
}

// CopyOut copies from a container to the server's host.
func (c *Client) CopyOut(ctx context.Context, request *proto.CopyOutRequest) error {
	return send(ctx, c, request)
}

// pieceSize is how much of a stream goes into one request: enough to hide the
// round trip, and little for the server to hold.
const pieceSize = 512 << 10

// PutFiles unpacks a tar stream in a container, at the request's Path. It sets
// Data and End itself. A stream that stops before tar's end mark is an error,
// and changes nothing.
func (c *Client) PutFiles(ctx context.Context, request *proto.PutFilesRequest, tar io.Reader) error {
	first := protobuf.CloneOf(request)
	first.Data, first.End = nil, nil
	x, err := c.begin(ctx, first, c.take)
	if err != nil {
		return err
	}
	defer x.end()
	var data bytes.Buffer
	var frame []byte
	for end := false; ; {
		if _, err := receive[*proto.PutFilesResponse](x); err != nil {
			return err
		}
		if end {
			x.complete = true
			return nil
		}
		data.Reset()
		n, err := data.ReadFrom(io.LimitReader(tar, pieceSize))
		if err != nil {
			return err
		}
		end = n < pieceSize
		if frame, err = proto.AppendFrame(frame[:0], &proto.PutFilesRequest{Handle: request.Handle, Data: data.Bytes(), End: &end}); err != nil {
			return err
		}
		if err := x.write(frame); err != nil {
			return err
		}
	}
}

// GetFiles writes the request's Path in a container to tar, as a tar stream.
// The container decides what is in it, so unpack it with distrust. After an
// error, the stream is whole only if it has tar's end mark.
func (c *Client) GetFiles(ctx context.Context, request *proto.GetFilesRequest, tar io.Writer) error {
	_, err := follow(ctx, c, request, func(frame *proto.GetFilesResponse, data bulk) (last bool, err error) {
		if len(data[getFilesData]) > 0 {
			_, err = tar.Write(data[getFilesData])
		}
		return frame.GetEnd(), err
	})
	return err
}
