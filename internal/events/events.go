// Package events fans what happens to containers out to subscribers, none of
// whom can hold up the publisher.
package events

import (
	"context"
	"sync"
	"time"

	"github.com/warden/warden/proto"
)

// Backlog is how many events wait for one subscriber before it misses some.
const Backlog = 4096

// An Event is shared by all subscribers and must not be changed.
type Event = *proto.EventsResponse

// A Broker is ready to use at its zero value.
type Broker struct {
	mu          sync.Mutex // guards subscribers and their queues
	subscribers map[*Subscription]struct{}
}

// A Subscription yields events in order.
type Subscription struct {
	broker *Broker
	wants  func(handle string) bool
	queue  []Event
	wake   chan struct{}
}

// Subscribe starts to collect the events of the handles that it wants.
func (b *Broker) Subscribe(wants func(handle string) bool) *Subscription {
	s := &Subscription{broker: b, wants: wants, wake: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers == nil {
		b.subscribers = map[*Subscription]struct{}{}
	}
	b.subscribers[s] = struct{}{}
	return s
}

// Publish stamps an event with the time and queues it for the subscribers.
func (b *Broker) Publish(event Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	event.Time = new(time.Now().UnixNano())
	for s := range b.subscribers {
		if s.wants(event.GetHandle()) {
			s.push(event)
		}
	}
}

func (s *Subscription) push(event Event) {
	switch {
	case len(s.queue) < Backlog:
		s.queue = append(s.queue, event)
	case s.queue[len(s.queue)-1].Missed != nil:
		*s.queue[len(s.queue)-1].Missed++
	default:
		s.queue = append(s.queue, &proto.EventsResponse{Type: new("missed"), Time: event.Time, Missed: new(uint64(1))})
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Next waits for events and returns all that are queued.
func (s *Subscription) Next(ctx context.Context) ([]Event, error) {
	for {
		s.broker.mu.Lock()
		queued := s.queue
		s.queue = nil
		s.broker.mu.Unlock()
		if len(queued) > 0 {
			return queued, nil
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	delete(s.broker.subscribers, s)
}
