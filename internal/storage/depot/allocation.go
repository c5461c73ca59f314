package depot

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/warden/warden/internal/atomicfile"
	"github.com/warden/warden/internal/kernel/cgroup"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/storage/disk"
	"github.com/warden/warden/internal/storage/rootfs"
)

// Format is the version of the records. A field that older servers may ignore
// is added under a feature; only a change of meaning needs a new format.
const Format = 1

// An Allocation is all that a container holds from birth to death, which is
// all that a teardown needs to know. Only Boot and Cgroup ever change.
type Allocation struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Boot is the kernel's boot id.
	Boot   string        `json:"boot"`
	Subnet netip.Prefix  `json:"subnet"`
	IDs    idmap.Map     `json:"ids"`
	Cgroup cgroup.Group  `json:"cgroup"`
	Disk   disk.Kind     `json:"disk"`
	Rootfs rootfs.Source `json:"rootfs"`
	// Image is the digest of the image that Rootfs comes from, if any.
	Image string `json:"image,omitzero"`
	// Keep means that the container outlasts the host's boot, on storage that honours fsync.
	Keep bool `json:"keep,omitzero"`
}

const (
	idDigits = "0123456789abcdefghijklmnopqrstuv"
	idLength = 11
)

// NewID returns a random container id.
func NewID() string {
	var random [7]byte
	_, _ = rand.Read(random[:]) // never fails
	return strings.ToLower(base32.HexEncoding.EncodeToString(random[:]))[:idLength]
}

// Reallocate replaces the allocation in a container's directory.
func (d *Depot) Reallocate(dir string, a Allocation) error {
	data, err := json.Marshal(a)
	if err == nil {
		err = d.writeRecord(filepath.Join(dir, allocationFile), data, a.sync())
	}
	if err != nil {
		return fmt.Errorf("record the container: %w", err)
	}
	return nil
}

// sync says how to write a container's records. Nothing waits for the disk if a
// power cut also ends the container.
func (a *Allocation) sync() atomicfile.Sync {
	if a.Keep {
		return atomicfile.SyncAll
	}
	return atomicfile.NoSync
}

func parseAllocation(data []byte) (*Allocation, error) {
	var a Allocation
	if err := json.Unmarshal(data, &a); err != nil {
		return nil, err
	}
	return &a, a.validate()
}

// validate refuses a record that would turn a teardown on something else.
func (a *Allocation) validate() error {
	switch {
	case a.Format != Format:
		return fmt.Errorf("the format is %d, want %d", a.Format, Format)
	case len(a.ID) != idLength || strings.Trim(a.ID, idDigits) != "":
		return fmt.Errorf("%q is not a container id", a.ID)
	case a.Boot == "":
		return errors.New("there is no boot id")
	case !a.Subnet.Addr().Is4() || a.Subnet.Bits() != 30 || a.Subnet != a.Subnet.Masked():
		return fmt.Errorf("subnet %s is not an IPv4 /30", a.Subnet)
	case a.IDs.UID == 0 || a.IDs.Block == 0:
		return errors.New("the container's ids include the host's root")
	}
	return a.Cgroup.Validate(a.ID)
}
