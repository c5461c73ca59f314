package doctor

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

func (h Host) mounts() []*mountinfo.Info {
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(h.read("/proc/self/mountinfo")), nil) // the kernel check reports a missing /proc
	return mounts
}

// mountOf returns the mount that holds path, or would if it existed.
func (h Host) mountOf(path string) (holder mountinfo.Info) {
	for _, m := range h.mounts() {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/") && len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = *m
		}
	}
	return holder
}

func hasOption(options, option string) bool {
	return slices.Contains(strings.Split(options, ","), option)
}

func (h Host) depot() Finding {
	const fix = "set server.container_depot_path to a directory on ext4 or XFS"
	m := h.mountOf(h.Depot)
	if hasOption(m.Options, "ro") {
		return fail(h.Depot+" is on a read-only mount", fix)
	}
	if slices.Contains([]string{"overlay", "9p", "nfs", "nfs4", "cifs"}, m.FSType) {
		return fail(h.Depot+" is on "+m.FSType+", which cannot hold the layers of a container's root", fix)
	}
	return ok("%s is on %s", h.Depot, m.FSType)
}

func (h Host) quotas(ctx context.Context) Finding {
	const otherwise = ", mount the depot with prjquota, or set server.quota.disk_quota_enabled to false"
	if !h.Quota {
		return ok("disk limits are turned off")
	}
	if hasOption(h.mountOf(h.Depot).VFSOptions, "prjquota") {
		return ok("project quotas on the depot")
	}
	if _, err := h.Run(ctx, "mke2fs", "-V"); errors.Is(err, exec.ErrNotFound) {
		return fail("the depot has no project quotas, and disk images need mke2fs", "apt-get install e2fsprogs"+otherwise)
	}
	if !h.exists("/dev/loop-control") || !h.hasFilesystem("ext4") {
		return fail("the depot has no project quotas, and disk images need loop devices and ext4", "modprobe -a loop ext4"+otherwise)
	}
	return ok("an ext4 image per container, since the depot has no project quotas")
}
