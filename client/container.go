package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// Create makes a container, with all that the request asks for or not at all.
func (c *Client) Create(ctx context.Context, request *proto.CreateRequest) (*proto.CreateResponse, error) {
	return call[*proto.CreateResponse](ctx, c, request)
}

// Info reports a container's state, addresses and usage.
func (c *Client) Info(ctx context.Context, handle string) (*proto.InfoResponse, error) {
	return call[*proto.InfoResponse](ctx, c, &proto.InfoRequest{Handle: &handle})
}

// Stop ends a container's processes. Its files stay until Destroy.
func (c *Client) Stop(ctx context.Context, request *proto.StopRequest) error {
	return send(ctx, c, request)
}

// Start makes a stopped container active again. It does nothing to an active one.
func (c *Client) Start(ctx context.Context, handle string) (*proto.StartResponse, error) {
	return call[*proto.StartResponse](ctx, c, &proto.StartRequest{Handle: &handle})
}

// Destroy stops a container and removes it.
func (c *Client) Destroy(ctx context.Context, handle string) error {
	return send(ctx, c, &proto.DestroyRequest{Handle: &handle})
}

// Pause freezes a container's processes.
func (c *Client) Pause(ctx context.Context, handle string) error {
	return send(ctx, c, &proto.PauseRequest{Handle: &handle})
}

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context, handle string) error {
	return send(ctx, c, &proto.ResumeRequest{Handle: &handle})
}

// SetLabels removes labels, then sets labels, and returns all that result.
func (c *Client) SetLabels(ctx context.Context, request *proto.SetLabelsRequest) ([]*proto.Label, error) {
	response, err := call[*proto.SetLabelsResponse](ctx, c, request)
	return response.GetLabels(), err
}

// SetGraceTime changes or reads how long a container outlives its last connection.
func (c *Client) SetGraceTime(ctx context.Context, request *proto.SetGraceTimeRequest) (*proto.SetGraceTimeResponse, error) {
	return call[*proto.SetGraceTimeResponse](ctx, c, request)
}

// LimitMemory changes or reads the limit on memory and swap together.
func (c *Client) LimitMemory(ctx context.Context, request *proto.LimitMemoryRequest) (*proto.LimitMemoryResponse, error) {
	return call[*proto.LimitMemoryResponse](ctx, c, request)
}

// LimitCPU changes or reads the CPU shares and the cap in cores.
func (c *Client) LimitCPU(ctx context.Context, request *proto.LimitCpuRequest) (*proto.LimitCpuResponse, error) {
	return call[*proto.LimitCpuResponse](ctx, c, request)
}

// LimitDisk changes or reads the limits on bytes and inodes.
func (c *Client) LimitDisk(ctx context.Context, request *proto.LimitDiskRequest) (*proto.LimitDiskResponse, error) {
	return call[*proto.LimitDiskResponse](ctx, c, request)
}

// LimitPids changes or reads the limit on processes and threads.
func (c *Client) LimitPids(ctx context.Context, request *proto.LimitPidsRequest) (*proto.LimitPidsResponse, error) {
	return call[*proto.LimitPidsResponse](ctx, c, request)
}

// LimitBandwidth shapes each direction to rate bytes per second, with bursts of
// burst bytes.
func (c *Client) LimitBandwidth(ctx context.Context, handle string, rate, burst uint64) (*proto.LimitBandwidthResponse, error) {
	return call[*proto.LimitBandwidthResponse](ctx, c, &proto.LimitBandwidthRequest{Handle: &handle, Rate: &rate, Burst: &burst})
}

// NetIn maps a port of the host to a port of the container.
func (c *Client) NetIn(ctx context.Context, request *proto.NetInRequest) (*proto.NetInResponse, error) {
	return call[*proto.NetInResponse](ctx, c, request)
}

// NetInRemove removes a mapping.
func (c *Client) NetInRemove(ctx context.Context, request *proto.NetInRemoveRequest) error {
	return send(ctx, c, request)
}

// NetOut lets the container reach a destination.
func (c *Client) NetOut(ctx context.Context, request *proto.NetOutRequest) error {
	return send(ctx, c, request)
}

// NetOutRemove deletes the rules that a NetOut with the same fields makes, and
// cuts the connections that no other rule allows.
func (c *Client) NetOutRemove(ctx context.Context, request *proto.NetOutRemoveRequest) error {
	return send(ctx, c, request)
}
