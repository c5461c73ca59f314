package client

import (
	"context"

	"github.com/warden/warden/proto"
)

// Ping checks that the server answers.
func (c *Client) Ping(ctx context.Context) error {
	return send(ctx, c, &proto.PingRequest{})
}

// Echo returns message by way of the server.
func (c *Client) Echo(ctx context.Context, message string) (string, error) {
	response, err := call[*proto.EchoResponse](ctx, c, &proto.EchoRequest{Message: &message})
	return response.GetMessage(), err
}

// Capacity reports what the host has and how much of it is promised.
func (c *Client) Capacity(ctx context.Context) (*proto.CapacityResponse, error) {
	return call[*proto.CapacityResponse](ctx, c, &proto.CapacityRequest{})
}

// Features reports what the server supports, what its depot uses and what its
// clients and containers speak.
func (c *Client) Features(ctx context.Context) (*proto.FeaturesResponse, error) {
	return call[*proto.FeaturesResponse](ctx, c, &proto.FeaturesRequest{})
}

// List returns the handles of the containers that have all the given labels. A
// label with no value matches any value.
func (c *Client) List(ctx context.Context, labels ...*proto.Label) ([]string, error) {
	response, err := call[*proto.ListResponse](ctx, c, &proto.ListRequest{Labels: labels})
	return response.GetHandles(), err
}

// BulkInfo reports on many containers at once, without naming them for their
// grace time. A nil request asks about all. [EntryError] tells why an entry has no Info.
func (c *Client) BulkInfo(ctx context.Context, request *proto.BulkInfoRequest) ([]*proto.BulkInfoResponse_Entry, error) {
	response, err := call[*proto.BulkInfoResponse](ctx, c, request)
	return response.GetContainers(), err
}
