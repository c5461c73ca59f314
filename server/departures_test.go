//go:build !guest

package server

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDeparturesGiveTheLastCloseOfALaterConnection(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var kept departures
		var want [32]time.Time // by the arrival of a container
		for i, arrival := range rapid.SliceOfDistinct(rapid.Uint64Range(0, uint64(len(want))), rapid.ID).Draw(t, "closes") {
			at := time.Unix(int64(i), 0)
			kept = kept.with(departure{arrival, at})
			for earlier := range arrival {
				want[earlier] = at
			}
			for container, at := range want {
				if got := kept.lastAfter(uint64(container)); !got.Equal(at) {
					t.Fatalf("container %d was released at %v, want %v", container, got, at)
				}
			}
		}
	})
}
