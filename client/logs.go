package client

import (
	"context"

	"github.com/warden/warden/internal/job/outcome"
	"github.com/warden/warden/proto"
)

// Logs passes each frame of a log's chunks to visit, and returns how the process
// ended, or nil if it has not. It keeps the request's Position up to date, so after
// a broken connection the same request goes on where it left off. A slow visit
// never slows the process.
func (c *Client) Logs(ctx context.Context, request *proto.LogsRequest, visit func(*proto.LogsResponse) error) (*proto.ExitStatus, error) {
	last, err := follow(ctx, c, request, func(frame *proto.LogsResponse, _ bulk) (bool, error) {
		if len(frame.GetChunks()) > 0 {
			if err := visit(frame); err != nil {
				return false, err
			}
		}
		request.Position = new(frame.GetPosition())
		return frame.GetEnd(), nil
	})
	outcome.Complete(last.GetExit())
	return last.GetExit(), err
}
