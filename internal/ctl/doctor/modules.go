package doctor

import (
	"slices"
	"strings"
)

// neededModules are those without which no container can be made.
var neededModules = []string{
	"veth", "sch_ingress", "cls_bpf", "sch_tbf", "xfrm_user", "nf_conntrack_netlink", "nf_nat",
	"xt_mark", "xt_conntrack", "xt_addrtype", "xt_iprange", "xt_tcpudp", "xt_nat", "xt_MASQUERADE", "ipt_REJECT",
}

// optionalModules are those that only some requests need.
var optionalModules = []struct {
	purpose string
	modules []string
}{
	{"--internet, rules by name and groups", []string{"ip_set_hash_ip", "xt_set", "xt_REDIRECT"}},
	{"net_out --log", []string{"xt_LOG", "nf_log_syslog"}},
	{"net_out --icmp_code with any type", []string{"xt_u32"}},
}

// lacks returns the modules that are not loaded, not built in and cannot be loaded.
func (h Host) lacks(modules ...string) []string {
	dir := "/lib/modules/" + h.release()
	listed := h.read(dir+"/modules.builtin") + h.read(dir+"/modules.dep")
	return slices.DeleteFunc(slices.Clone(modules), func(name string) bool {
		return h.exists("/sys/module/"+name) || strings.Contains(listed, "/"+name+".ko")
	})
}

func (h Host) hasModule(name string) bool { return len(h.lacks(name)) == 0 }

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
	if missing := h.lacks(neededModules...); len(missing) > 0 {
		return fail("the kernel lacks "+strings.Join(missing, ", "), fix)
	}
	var gaps []string
	for _, optional := range optionalModules {
		if missing := h.lacks(optional.modules...); len(missing) > 0 {
			gaps = append(gaps, strings.Join(missing, ", ")+" for "+optional.purpose)
		}
	}
	if len(gaps) > 0 {
		return warn("the kernel lacks "+strings.Join(gaps, "; "), fix)
	}
	return ok("overlay, and those for links, rules, groups and names")
}
