package client

import (
	"context"
	"io"

	"github.com/warden/warden/internal/job/outcome"
	"github.com/warden/warden/proto"
)

// Run runs a shell script to its end. A status other than 0 is not an error;
// the response's Exit says how the script ended.
func (c *Client) Run(ctx context.Context, request *proto.RunRequest) (*proto.RunResponse, error) {
	response, err := call[*proto.RunResponse](ctx, c, request)
	if err == nil && response.Exit == nil {
		response.Exit = outcome.FromStatus(response.GetExitStatus())
	}
	return response, err
}

// Spawn starts a shell script and returns its job id.
func (c *Client) Spawn(ctx context.Context, request *proto.SpawnRequest) (uint32, error) {
	response, err := call[*proto.SpawnResponse](ctx, c, request)
	return response.GetJobId(), err
}

// Link waits for a job and returns its status and all its output. The server then
// forgets the job.
func (c *Client) Link(ctx context.Context, handle string, job uint32) (*proto.LinkResponse, error) {
	response, err := call[*proto.LinkResponse](ctx, c, &proto.LinkRequest{Handle: &handle, JobId: &job})
	if err == nil && response.Exit == nil {
		response.Exit = outcome.FromStatus(response.GetExitStatus())
	}
	return response, err
}

// Stream is Link with the output written as it comes, from the job's beginning.
// A nil writer discards. It returns the last frame, with the status and Info.
func (c *Client) Stream(ctx context.Context, handle string, job uint32, stdout, stderr io.Writer) (*proto.StreamResponse, error) {
	request := &proto.StreamRequest{Handle: &handle, JobId: &job}
	return follow(ctx, c, request, func(frame *proto.StreamResponse, data bulk) (last bool, err error) {
		w := stdout
		if frame.GetName() == "stderr" {
			w = stderr
		}
		if w != nil && len(data[streamData]) > 0 {
			_, err = w.Write(data[streamData])
		}
		if frame.ExitStatus != nil && frame.Exit == nil {
			frame.Exit = outcome.FromStatus(frame.GetExitStatus())
		}
		return frame.ExitStatus != nil, err
	})
}
