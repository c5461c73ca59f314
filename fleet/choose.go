package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
)

// containerOverhead is the memory that placement charges for each container
// beyond its limit, so that those without one weigh something too.
const containerOverhead = 64 << 20

// A spread counts related containers by host. Client.placing guards it.
type spread map[string]int

// room returns how many more containers of this size fit on a host. It is
// negative where memory is overcommitted.
func room(h records.Candidate, need records.Reservation) float64 {
	memory := float64(h.MemoryBytes) - float64(h.MemoryReservedBytes) - float64(h.Containers)*containerOverhead
	return min(float64(freeSlots(h)), memory/(float64(need.MemoryBytes)+containerOverhead))
}

func freeSlots(h records.Candidate) int64 { return int64(h.MaxContainers) - int64(h.Containers) }

// choose returns the best host for a container. Like a single server, a fleet
// lets memory be overcommitted: only a cordon or a full pool rules a host out.
func choose(up []records.Candidate, need records.Reservation, siblings spread) (records.Candidate, error) {
	var open []records.Candidate
	cordoned := 0
	for _, h := range up {
		if h.Cordoned {
			cordoned++
		} else if freeSlots(h) > 0 {
			open = append(open, h)
		}
	}
	if len(up) == 0 {
		return records.Candidate{}, errNoHost
	} else if len(open) == 0 {
		return records.Candidate{}, fault.Exhausted.New(
			fmt.Sprintf("no host can take a container: %d cordoned, %d full", cordoned, len(up)-cordoned),
			"see: wardenctl fleet status")
	}

	fitting := slices.DeleteFunc(slices.Clone(open), func(h records.Candidate) bool { return room(h, need) < 1 })
	if len(fitting) > 0 {
		open = fitting
	}
	return slices.MinFunc(open, func(a, b records.Candidate) int {
		return cmp.Or(
			cmp.Compare(siblings[a.Name], siblings[b.Name]),
			cmp.Compare(room(b, need), room(a, need)),
			cmp.Compare(freeSlots(b), freeSlots(a)),
			cmp.Compare(a.MemoryReservedBytes, b.MemoryReservedBytes),
			cmp.Compare(a.Name, b.Name))
	}), nil
}
