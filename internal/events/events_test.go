package events_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/events"
	"github.com/warden/warden/proto"
)

// However far a reader lags, each event is either delivered in its place or
// counted as missed in its place.
func TestEveryEventIsDeliveredOrCounted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var broker events.Broker
		subscription := broker.Subscribe(func(handle string) bool { return handle == "mine" })
		defer subscription.Close()
		var published, accounted uint32
		burst := rapid.OneOf(rapid.IntRange(1, 5), rapid.IntRange(events.Backlog-2, events.Backlog+5))
		for _, size := range rapid.SliceOfN(burst, 1, 3).Draw(t, "bursts") {
			broker.Publish(&proto.EventsResponse{Handle: new("another")})
			for range size {
				broker.Publish(&proto.EventsResponse{Handle: new("mine"), JobId: new(published)})
				published++
			}
			got, err := subscription.Next(t.Context())
			if err != nil || len(got) > events.Backlog+1 {
				t.Fatalf("%d events, error %v", len(got), err)
			}
			for _, event := range got {
				if event.GetType() != "missed" && (event.GetJobId() != accounted || event.GetHandle() != "mine") {
					t.Fatalf("got %v, want event %d", event, accounted)
				}
				accounted += uint32(max(1, event.GetMissed()))
			}
			if accounted != published {
				t.Fatalf("%d of %d events are accounted for", accounted, published)
			}
		}
	})
}
