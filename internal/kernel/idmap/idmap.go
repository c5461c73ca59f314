// Package idmap says which host ids stand behind a container's users and
// groups. The same map serves both.
package idmap

import "syscall"

// BlockSize is the number of ids that a container has to itself.
const BlockSize = 65536

// Nobody is the id that the kernel shows for one that is not mapped.
const Nobody = 65534

// Map is a container's id map. UID must be above 0 and outside the block.
type Map struct {
	// UID is vcap's id, the same inside and outside.
	UID uint32 `json:"uid"`
	// Block is the host id of the container's root. Every other id N below
	// BlockSize is Block+N.
	Block uint32 `json:"block"`
}

// Ranges returns the lines of the container's uid_map and gid_map.
func (m Map) Ranges() []syscall.SysProcIDMap {
	uid, block := int(m.UID), int(m.Block)
	ranges := []syscall.SysProcIDMap{
		{ContainerID: 0, HostID: block, Size: min(uid, BlockSize)},
		{ContainerID: uid, HostID: uid, Size: 1},
	}
	if next := uid + 1; next < BlockSize {
		ranges = append(ranges, syscall.SysProcIDMap{ContainerID: next, HostID: block + next, Size: BlockSize - next})
	}
	return ranges
}

// Host returns the host id behind id. An id that the container does not have
// gives that of its own nobody, never one that belongs to someone else.
func (m Map) Host(id uint32) uint32 {
	switch {
	case id == m.UID:
		return m.UID
	case id < BlockSize:
		return m.Block + id
	default:
		return m.Block + Nobody
	}
}

// Has reports whether a host id is the container's alone.
func (m Map) Has(host uint32) bool {
	return host == m.UID || host >= m.Block && host-m.Block < BlockSize
}

// Owner returns the host uid that owns the container's user namespace, so that
// the kernel's per-user allowances are the container's alone. It is the id in
// the block that vcap's displaces, which nothing inside can become; where vcap
// displaces none, it is the block's last.
func (m Map) Owner() uint32 { return m.Block + min(m.UID, BlockSize-1) }
