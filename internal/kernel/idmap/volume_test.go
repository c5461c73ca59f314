package idmap

import (
	"testing"

	"pgregory.net/rapid"
)

// shown returns the host id as which a mount of a volume shows a stored id.
func shown(m Map, stored uint32) (host uint32, mapped bool) {
	for _, r := range m.VolumeRanges() {
		if offset := int(stored) - r.ContainerID; offset >= 0 && offset < r.Size {
			return uint32(r.HostID + offset), true
		}
	}
	return 0, false
}

func TestAVolumeGivesAFileBackToTheSameUser(t *testing.T) {
	ids := rapid.OneOf(rapid.Uint32Range(1, 5), rapid.Uint32Range(BlockSize-3, BlockSize+3))
	rapid.Check(t, func(t *rapid.T) {
		writer, reader := Map{UID: ids.Draw(t, "writer"), Block: 1 << 30}, Map{UID: ids.Draw(t, "reader"), Block: 1<<30 + BlockSize}
		if got, _ := shown(reader, writer.InVolume(writer.UID)); got != reader.UID {
			t.Fatalf("vcap's file belongs to %d", got)
		}
		id := rapid.OneOf(rapid.Just[uint32](0), ids).Draw(t, "id")
		if id >= BlockSize || id == writer.UID {
			return
		}
		// The number of the reader's vcap is the one id that it lacks.
		if got, mapped := shown(reader, writer.InVolume(writer.Host(id))); mapped != (id != reader.UID) || mapped && got != reader.Host(id) {
			t.Fatalf("the file of %d belongs to %d (mapped: %v)", id, got, mapped)
		}
	})
}
