package disk

import (
	"cmp"
	"slices"
)

// scarceRoom is the part of the depot's room that is never promised twice. It
// is more than containers are expected to write between two checks.
const scarceRoom = 1 << 30

// A claim is what an image asks of the depot's room.
type claim struct {
	// want is how many more bytes the image's own limit allows.
	want int64
	// busy marks an image that is growing fast, or is about to be written to.
	busy bool
}

// share returns how much more each image may hold.
//
// Any one image can have nearly all the room, as it could on a filesystem that
// they shared. Only the last scarceRoom bytes are divided. Busy images get most
// of those, and an image that cannot use its part leaves the rest to the others.
func share(room int64, claims []claim) []int64 {
	weight := func(i int) int64 {
		if claims[i].busy {
			return 8 * int64(len(claims))
		}
		return 1
	}
	var weights int64
	order := make([]int, len(claims))
	for i := range order {
		order[i], weights = i, weights+weight(i)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(claims[a].want/weight(a), claims[b].want/weight(b)) })

	grants := make([]int64, len(claims))
	left := min(room, scarceRoom)
	common := room - left
	for _, i := range order {
		part := left * weight(i) / weights
		grants[i] = common + part
		left, weights = left-min(part, claims[i].want), weights-weight(i)
	}
	return grants
}
