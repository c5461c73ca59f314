package sandbox

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/internal/fault"
	"github.com/warden/warden/internal/kernel/idmap"
	"github.com/warden/warden/internal/kernel/userns"
)

// Owners says whose the files of a mount are inside the container.
type Owners int

const (
	// HostOwners leaves the ids as they are, so the host's files are nobody's.
	HostOwners Owners = iota
	// SourceOwner shows the source's owner and group as the mount's User, and no
	// other id. A writable one needs [SetID.ForbidBits].
	SourceOwner
	// VolumeOwners reads the ids as [idmap.Map.VolumeRanges] says.
	VolumeOwners
)

// checkOwner keeps a container from writing as the host's root.
func (m Mount) checkOwner(source *syscall.Stat_t) error {
	if m.Owners != SourceOwner || m.ReadOnly || source.Uid != 0 && source.Gid != 0 {
		return nil
	}
	return fault.Denied.Of(fault.File).New(
		fmt.Sprintf("%s cannot be mounted rw,own: it belongs to %d:%d, and a container must not make files of root's", m.Source, source.Uid, source.Gid),
		"give it to another user and group with chown -R, or mount it read-only")
}

// mapOwners id-maps the top mount of the binding. Those beneath it stay as they are.
func (b *binding) mapOwners(ids idmap.Map) error {
	var uids, gids []syscall.SysProcIDMap
	switch b.Owners {
	case HostOwners:
		return nil
	case VolumeOwners:
		uids, gids = ids.VolumeRanges(), ids.VolumeRanges()
	case SourceOwner:
		// The path may lead elsewhere than when it was validated.
		if err := b.checkOwner(b.source); err != nil {
			return err
		}
		uids = []syscall.SysProcIDMap{{ContainerID: int(b.source.Uid), HostID: int(ids.Host(b.User.UID)), Size: 1}}
		gids = []syscall.SysProcIDMap{{ContainerID: int(b.source.Gid), HostID: int(ids.Host(b.User.GID)), Size: 1}}
	}
	ns, err := userns.New(0, uids, gids)
	if err != nil {
		return err
	}
	defer func() { _ = ns.Close() }()
	if err = b.tree.MapIDs(ns); errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		return fault.Unsupported.Of(fault.File).New(b.Source+" is on a filesystem that cannot be id-mapped",
			"use ext4, XFS or Btrfs; overlay, NFS, 9p and mounts that are id-mapped already do not work")
	}
	return err
}
