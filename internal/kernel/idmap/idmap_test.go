package idmap_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/warden/warden/internal/kernel/idmap"
)

func TestRangesAgreeWithHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.OneOf(rapid.Uint32Range(0, 1<<20), rapid.Uint32Range(idmap.BlockSize-2, idmap.BlockSize+1))
		m := idmap.Map{UID: max(ids.Draw(t, "uid"), 1), Block: rapid.Uint32Range(1<<21, 1<<30).Draw(t, "block")}
		id := rapid.OneOf(ids, rapid.Uint32Range(m.UID-1, m.UID+1)).Draw(t, "id")

		var hosts []uint32
		for _, r := range m.Ranges() {
			if r.Size <= 0 {
				t.Fatalf("the kernel refuses the empty range %+v", r)
			}
			if offset := int(id) - r.ContainerID; 0 <= offset && offset < r.Size {
				hosts = append(hosts, uint32(r.HostID+offset))
			}
			if offset := int(m.Owner()) - r.HostID; m.UID < idmap.BlockSize && 0 <= offset && offset < r.Size {
				t.Fatalf("the container can become its namespace's owner, %d", m.Owner())
			}
		}
		if id >= idmap.BlockSize && id != m.UID {
			if len(hosts) > 0 {
				t.Fatalf("%d is mapped to %v", id, hosts)
			}
		} else if len(hosts) != 1 || hosts[0] != m.Host(id) {
			t.Fatalf("the ranges map %d to %v, Host to %d", id, hosts, m.Host(id))
		}
		if !m.Has(m.Host(id)) || m.Has(0) || m.Has(m.Block-1) || m.Has(m.Block+idmap.BlockSize) {
			t.Fatalf("Has disagrees with Host for %d", id)
		}
	})
}
