package quota

import (
	"math"
	"math/bits"
	"strconv"

	"github.com/docker/go-units"
)

// A Resource is something that an owner can have only so much of.
type Resource int

// The resources. Memory and Disk are in bytes, and CPU in thousandths of a core.
const (
	Containers Resource = iota
	Memory
	Disk
	CPU
	Pids
	Ports
	Volumes
	Images
	Connections
	resourceCount
)

// Unlimited is what a container without a limit may use, and the quota that allows that.
const Unlimited = math.MaxUint64

// Amounts has an amount of each resource.
type Amounts [resourceCount]uint64

// String returns the resource's key in the configuration.
func (r Resource) String() string {
	return [...]string{"containers", "memory", "disk", "cpus", "pids", "ports", "volumes", "images", "connections"}[r]
}

func (r Resource) format(amount uint64) string {
	switch {
	case amount == Unlimited:
		return "no limit"
	case r == Memory || r == Disk:
		return units.BytesSize(float64(amount))
	case r == CPU:
		return strconv.FormatFloat(float64(amount)/1000, 'f', -1, 64)
	}
	return strconv.FormatUint(amount, 10)
}

// plus stops at Unlimited.
func (a Amounts) plus(b Amounts) Amounts {
	for r := range a {
		sum, carry := bits.Add64(a[r], b[r], 0)
		if a[r] = sum; carry != 0 {
			a[r] = Unlimited
		}
	}
	return a
}
