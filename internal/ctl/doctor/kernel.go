package doctor

import (
	"fmt"
	"slices"
	"strings"
)

func (h Host) user() Finding {
	if !h.IsRoot {
		return warn("not root, so the firewall cannot be checked", "run wardend, and this check, with sudo")
	}
	return ok("root")
}

func (h Host) release() string { return h.read("/proc/sys/kernel/osrelease") }

func (h Host) kernel() Finding {
	const fix = "run Linux 6.1 or later"
	var major, minor int
	if _, err := fmt.Sscanf(h.release(), "%d.%d", &major, &minor); err != nil {
		return fail("cannot read the version of Linux from /proc", fix+", with /proc mounted")
	}
	switch version := []int{major, minor}; {
	case slices.Compare(version, []int{5, 19}) < 0:
		return fail("Linux "+h.release()+" cannot put an overlay on id-mapped layers", fix)
	case slices.Compare(version, []int{6, 1}) < 0:
		return warn("Linux "+h.release()+" is older than any that Warden is tested on", fix)
	}
	return ok("Linux %s", h.release())
}

func (h Host) namespaces() Finding {
	kinds := []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"}
	for _, kind := range kinds {
		if !h.exists("/proc/self/ns/" + kind) {
			return fail("the kernel has no "+kind+" namespaces", "boot a kernel that has them, such as your distribution's")
		}
		if limit := "max_" + kind + "_namespaces"; h.read("/proc/sys/user/"+limit) == "0" {
			return fail(kind+" namespaces are turned off", "sysctl -w user."+limit+"=65536")
		}
	}
	if !strings.Contains(h.read("/proc/self/status"), "Seccomp:") {
		return fail("the kernel has no seccomp", "boot a kernel built with CONFIG_SECCOMP_FILTER")
	}
	return ok("%s; seccomp", strings.Join(kinds, ", "))
}

func (h Host) cgroups() Finding {
	version, needed := "v2", []string{"cpu", "memory", "pids"}
	have := strings.Fields(h.read("/sys/fs/cgroup/cgroup.controllers"))
	if !h.exists("/sys/fs/cgroup/cgroup.controllers") {
		version, needed = "v1", append(needed, "cpuacct", "devices", "freezer")
		for _, m := range h.mounts() {
			if m.FSType == "cgroup" {
				have = append(have, strings.Split(m.VFSOptions, ",")...)
			}
		}
		if len(have) == 0 {
			return fail("no cgroups are mounted", "mount -t cgroup2 none /sys/fs/cgroup")
		}
	}
	missing := slices.DeleteFunc(slices.Clone(needed), func(controller string) bool { return slices.Contains(have, controller) })
	if len(missing) > 0 {
		return fail("cgroup "+version+" lacks "+strings.Join(missing, ", "),
			"take cgroup_disable off the kernel's command line, or add cgroup_enable="+missing[0])
	}
	return ok("%s with %s", version, strings.Join(needed, ", "))
}
