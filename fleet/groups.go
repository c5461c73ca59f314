package fleet

import (
	"fmt"
	"maps"
	"slices"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/fleet/records"
)

// withGroups narrows the hosts to the one that the container's groups are on, if
// any of them has members. Rather than split a group, it refuses.
func withGroups(up []records.Candidate, homes records.Homes) ([]records.Candidate, error) {
	groups := slices.Sorted(maps.Keys(homes))
	if len(groups) == 0 {
		return up, nil
	}
	group, home := groups[0], homes[groups[0]]
	for _, other := range groups {
		if homes[other] != home {
			return nil, fault.WrongState.Of(fault.Network).New(
				fmt.Sprintf("group %q is on host %q and group %q on host %q", group, home, other, homes[other]),
				"a group lives on one host: make the container that joins both before their other members")
		}
	}
	return pin{home, fmt.Sprintf("group %q", group)}.narrow(up)
}
