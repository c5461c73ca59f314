package depot

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/storage/volume"
)

const maxVolumeMounts = 256

// A VolumeMount is a volume that every boot of a container attaches.
type VolumeMount struct {
	// Name is empty for an anonymous volume, which lies on the container's own disk.
	Name     string `json:"name,omitzero"`
	Target   Text   `json:"target"`
	ReadOnly bool   `json:"read_only,omitzero"`
}

// CheckVolumeMounts reports what is wrong with a container's volumes, whose
// targets must have been cleaned.
func CheckVolumeMounts(mounts []VolumeMount) error {
	invalid := fault.Invalid.Of(fault.Volume)
	if len(mounts) > maxVolumeMounts {
		return invalid.Errorf("too many volumes: the limit is %d", maxVolumeMounts)
	}
	for i, m := range mounts {
		if m.Name != "" {
			if err := volume.CheckName(m.Name); err != nil {
				return err
			}
		}
		switch target := string(m.Target); {
		case !path.IsAbs(target) || len(target) >= unix.PathMax || strings.ContainsRune(target, 0):
			return invalid.Errorf("cannot mount a volume on %.200q: want an absolute path of under %d bytes", target, unix.PathMax)
		case slices.Contains([]string{"/", "/dev", "/proc", "/sys"}, target), strings.HasPrefix(target, "/proc/"):
			return invalid.Errorf("cannot mount a volume on %.200q: the container needs what is there", target)
		case slices.ContainsFunc(mounts[:i], func(other VolumeMount) bool { return other.Target == m.Target }):
			return invalid.Errorf("two volumes are mounted on %.200q", target)
		}
	}
	return nil
}

// WritesAsHostUser reports whether the container has a mount in which the files
// that it makes belong to a user of the host.
func (s *Snapshot) WritesAsHostUser() bool {
	return slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Own && !m.ReadOnly })
}
