package rootfs

import (
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/mount"
	"github.com/warden/warden/internal/kernel/userns"
)

// mapOwners id-maps layers so that their files belong to the container's
// users, and those of the layers' own vcap to the container's vcap.
func (t *Tree) mapOwners(containerNS *os.File) error {
	layers, ids := slices.Clone(t.layers), t.ids
	var dirs []string
	for _, layer := range layers {
		dirs = append(dirs, procPath(layer.File))
	}
	for _, program := range t.programs {
		// The host's directory has no vcap.
		if err := mapLayers(program[:1], containerNS); err != nil {
			return err
		}
		layers = append(layers, program[1:]...)
	}
	ns := containerNS
	if uid, gid := ownID(dirs, passwdFile), ownID(dirs, groupFile); uid != 0 || gid != 0 {
		var err error
		if ns, err = userns.New(0, diskRanges(ids, uid), diskRanges(ids, gid)); err != nil {
			return err
		}
		defer func() { _ = ns.Close() }()
	}
	return mapLayers(layers, ns)
}

func mapLayers(layers []mount.Detached, ns *os.File) error {
	for _, layer := range layers {
		err := layer.MapIDs(ns)
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EPERM) {
			return fault.Advise(fault.Unsupported.Errorf("rootfs %s is on a filesystem that cannot be id-mapped", layer.Name()),
				"use a rootfs on ext4, XFS or Btrfs; overlay, NFS, 9p and mounts that are id-mapped already do not work")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ownID returns vcap's id in the topmost layer that has the given table, or 0.
// A table that cannot be read is reported later, from the merged view.
func ownID(layers []string, table string) uint32 {
	for _, layer := range slices.Backward(layers) {
		entries, err := readAccounts(layer, table)
		if err != nil || entries != nil {
			return entries.id(user)
		}
	}
	return 0
}

// diskRanges maps ids on disk to host ids. It is the container's own map with
// two ids swapped: vcap's on disk, and the one that vcap has in the container.
func diskRanges(ids idmap.Map, vcap uint32) []syscall.SysProcIDMap {
	if vcap == 0 || vcap == ids.UID {
		return ids.Ranges()
	}
	ranges := []syscall.SysProcIDMap{{ContainerID: int(vcap), HostID: int(ids.UID), Size: 1}}
	if vcap < idmap.BlockSize {
		ranges = append(ranges, syscall.SysProcIDMap{ContainerID: int(ids.UID), HostID: int(ids.Host(vcap)), Size: 1})
	}
	var first uint32
	for _, gap := range []uint32{min(vcap, ids.UID), max(vcap, ids.UID), idmap.BlockSize} {
		if end := min(gap, idmap.BlockSize); first < end {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: int(first), HostID: int(ids.Block + first), Size: int(end - first)})
		}
		first = gap + 1
	}
	return ranges
}
