package doctor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/warden/warden/internal/fault"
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

// hasModule reports whether a module is loaded, built in or can be loaded.
func (h Host) hasModule(name string) bool {
	dir := "/lib/modules/" + h.release()
	return h.exists("/sys/module/"+name) || strings.Contains(h.read(dir+"/modules.builtin")+h.read(dir+"/modules.dep"), "/"+name+".ko")
}

func (h Host) hasFilesystem(name string) bool {
	return slices.Contains(strings.Fields(h.read("/proc/filesystems")), name) || h.hasModule(name)
}

func (h Host) modules() Finding {
	const fix = "install all the modules of the running kernel (on Ubuntu, linux-modules-extra), or reboot into a kernel that has its own"
	if !h.hasFilesystem("overlay") {
		return fail("the kernel has no overlay filesystem", fix)
	}
	if !h.exists("/lib/modules/" + h.release() + "/modules.dep") {
		return ok("overlay; the kernel has no list of modules to check for the rest")
	}
	needed := []string{"veth", "sch_ingress", "cls_bpf", "sch_tbf", "nf_conntrack_netlink", "nf_nat", "xt_mark", "xfrm_user"}
	if missing := slices.DeleteFunc(slices.Clone(needed), h.hasModule); len(missing) > 0 {
		return fail("the kernel lacks "+strings.Join(missing, ", "), fix)
	}
	return ok("overlay, %s", strings.Join(needed, ", "))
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

func (h Host) iptables(ctx context.Context) Finding {
	var version string
	for _, program := range []string{"iptables-restore", "iptables-save", "iptables"} {
		output, err := h.Run(ctx, program, "--version")
		if errors.Is(err, exec.ErrNotFound) {
			return fail(program+" is not installed", "apt-get install iptables")
		} else if err != nil {
			return fail(fmt.Sprintf("%s: %v: %s", program, err, output), "reinstall the iptables package")
		}
		version = output
	}
	switch {
	case !h.IsRoot:
	case strings.Contains(version, "nf_tables"):
		// iptables cannot list a chain with native rules, which the server copes with.
		if err := h.CheckNFTables(); err != nil {
			return fail(err.Error(), fault.Advice(err))
		}
	default:
		if output, err := h.Run(ctx, "iptables", "-w", "5", "-t", "nat", "-S", "OUTPUT"); err != nil {
			return fail("cannot read the nat table: "+output, "load the kernel's NAT modules, or pick the other back end with update-alternatives --config iptables")
		}
	}
	return ok("%s", version)
}

func (h Host) forwarding() Finding {
	switch h.read("/proc/sys/net/ipv4/ip_forward") {
	case "1":
		return ok("on; the host routes whatever its firewall allows")
	case "0":
		if m := h.mountOf("/proc/sys/net/ipv4/ip_forward"); hasOption(m.Options, "ro") {
			return fail("off, and /proc/sys is read-only", "mount /proc/sys writable")
		}
		return ok("off; wardend forwards its containers' traffic and no other")
	}
	return fail("the kernel has no IPv4 forwarding", "boot a kernel with IPv4")
}
