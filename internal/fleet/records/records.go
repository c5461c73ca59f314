package records

import (
	"fmt"
	"strings"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fault"
)

// A record is stored as JSON. Readers ignore fields that they do not know; a
// change that they could not ignore needs a feature.
type record interface {
	featureSet | Member | Live | Reservation
}

type featureSet struct {
	Features compat.Features `json:"features"`
}

// A Member is what the fleet remembers of a host, up or down, until it is removed.
type Member struct {
	// ID tells the depot that holds this name from another that claims it.
	ID       string          `json:"id"`
	Address  string          `json:"address"`
	Software string          `json:"software"`
	Features compat.Features `json:"features"`
}

// Live is what a running member keeps under its lease.
type Live struct {
	Address             string `json:"address"`
	Containers          uint32 `json:"containers"`
	MaxContainers       uint32 `json:"max_containers"`
	MemoryBytes         uint64 `json:"memory_bytes"`
	MemoryReservedBytes uint64 `json:"memory_reserved_bytes"`
	DiskBytes           uint64 `json:"disk_bytes"`
	DiskReservedBytes   uint64 `json:"disk_reserved_bytes"`
	CPUs                uint32 `json:"cpus"`
	// Finalized is what the member has recorded on its disk.
	Finalized []compat.ID `json:"finalized"`
}

// A Reservation is load that a client has sent to a host and that the host's
// [Live] record does not count yet.
type Reservation struct {
	MemoryBytes uint64 `json:"memory_bytes"`
	// Groups keep their place on the host until it has the container.
	Groups []string `json:"groups,omitempty"`
}

const maxName = 63

// CheckName refuses a host name that could not stand in a key or on a terminal.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if name == "" || len(name) > maxName || strings.Trim(name, allowed) != "" {
		return fault.Invalid.New(fmt.Sprintf("invalid host name %q", name),
			fmt.Sprintf("use 1 to %d letters, digits, dots, dashes and underscores", maxName))
	}
	return nil
}
