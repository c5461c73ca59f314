package idmap

import "syscall"

// volumeVcap is the id under which a volume stores vcap's files, since vcap's own
// differs between containers. All other ids are stored as containers see them.
const volumeVcap = BlockSize

// A User is a pair of ids as a container sees them.
type User struct{ UID, GID uint32 }

// Vcap returns the container's default user.
func (m Map) Vcap() User { return User{m.UID, m.UID} }

// VolumeRanges returns the map from the ids in a volume to the host ids of the
// container's users.
func (m Map) VolumeRanges() []syscall.SysProcIDMap {
	ranges := m.Ranges()
	for i := range ranges {
		if ranges[i].HostID == int(m.UID) {
			ranges[i].ContainerID = volumeVcap
		}
	}
	return ranges
}

// InVolume is the inverse of [Map.VolumeRanges]. An id that is not the
// container's gives nobody.
func (m Map) InVolume(host uint32) uint32 {
	switch {
	case host == m.UID:
		return volumeVcap
	case m.Has(host):
		return host - m.Block
	default:
		return Nobody
	}
}
