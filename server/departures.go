package server

import (
	"slices"
	"time"
)

// A departure is the close of a connection, which referred to the containers that
// arrived before it.
type departure struct {
	arrival uint64
	at      time.Time
}

// departures saves a closing connection from visiting every container. It holds,
// in order of time, those that no later one with a later arrival has outdone. So the
// connections in it were all open at once, which bounds its length.
type departures []departure

func (d departures) with(latest departure) departures {
	for len(d) > 0 && d[len(d)-1].arrival < latest.arrival {
		d = d[:len(d)-1]
	}
	return append(d, latest)
}

// lastAfter returns when the last connection closed that came after an arrival, or zero.
func (d departures) lastAfter(arrival uint64) time.Time {
	later, _ := slices.BinarySearchFunc(d, arrival, func(one departure, arrival uint64) int {
		if one.arrival > arrival {
			return -1
		}
		return 1
	})
	if later == 0 {
		return time.Time{}
	}
	return d[later-1].at
}
