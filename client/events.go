package client

import (
	"context"
	"errors"
	"net"

	"github.com/warden/warden/proto"
)

// A Subscription delivers events in order. It does not keep any container from
// being reaped.
type Subscription struct{ x *exchange }

// Events subscribes to the events of one container, or of all if the request
// names none or is nil. What happens after it returns is delivered, until ctx
// ends or the subscription is closed.
func (c *Client) Events(ctx context.Context, request *proto.EventsRequest) (*Subscription, error) {
	// A connection that has been used may refer to containers, so take a new one.
	x, err := c.begin(ctx, request, c.connect)
	if err != nil {
		return nil, err
	}
	s := &Subscription{x}
	if _, err := s.Next(); err != nil {
		return nil, err
	}
	return s, nil
}

// Next waits for the next event. A reader that falls behind gets one of type
// "missed" with a count. An error ends the subscription. Only one goroutine may
// call Next at a time.
func (s *Subscription) Next() (*proto.EventsResponse, error) {
	event, err := receive[*proto.EventsResponse](s.x)
	if err == nil {
		return event, nil
	}
	_ = s.Close() // never fails
	if errors.Is(err, net.ErrClosed) {
		return nil, net.ErrClosed // by the caller, so not ErrDisconnected
	}
	return nil, err
}

// Close ends the subscription, and a waiting Next with [net.ErrClosed].
func (s *Subscription) Close() error {
	s.x.unwatch()
	s.x.client.discard(s.x.conn)
	return nil
}
