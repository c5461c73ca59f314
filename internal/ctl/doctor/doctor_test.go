package doctor_test

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warden/warden/internal/ctl/doctor"
	"github.com/warden/warden/internal/fault"
)

const rootMount = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"

// absent stands for the content of a file, or the output of a program, that is not there.
const absent = "\x00"

// moduleList returns a modules.dep that has all that Warden uses, but for the
// given modules and the two that the healthy host has in other ways.
func moduleList(without ...string) string {
	list := "fs/overlay.ko.xz:\n"
	for name := range strings.FieldsSeq(`sch_ingress sch_tbf xfrm_user nf_conntrack_netlink nf_nat xt_mark xt_conntrack xt_addrtype
		xt_iprange xt_tcpudp xt_nat xt_MASQUERADE ipt_REJECT ip_set_hash_ip ip_set_hash_ipport xt_set xt_REDIRECT xt_LOG nf_log_syslog xt_u32`) {
		if !slices.Contains(without, name) {
			list += "net/" + name + ".ko:\n"
		}
	}
	return list
}

// examine checks a healthy host with some files, or programs, changed.
func examine(t *testing.T, changes map[string]string) []doctor.Finding {
	files := fstest.MapFS{}
	for _, layer := range []map[string]string{{
		"proc/sys/kernel/osrelease":        "6.1.0-30\n",
		"proc/self/status":                 "Seccomp:\t0\n",
		"proc/self/mountinfo":              rootMount,
		"proc/filesystems":                 "\text4\n",
		"proc/sys/net/ipv4/ip_forward":     "1\n",
		"sys/fs/cgroup/cgroup.controllers": "cpuset cpu memory pids\n",
		"sys/module/veth/refcnt":           "",
		"dev/loop-control":                 "",
		"lib/modules/6.1.0-30/modules.dep": moduleList(),

		"lib/modules/6.1.0-30/modules.builtin": "net/cls_bpf.ko\n",
	}, changes} {
		for name, text := range layer {
			files[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	for _, kind := range strings.Fields("user pid mnt net ipc uts cgroup") {
		files["proc/self/ns/"+kind] = &fstest.MapFile{}
	}
	for name, text := range changes {
		if text == absent {
			delete(files, name)
		}
	}
	run := func(_ context.Context, program string, args ...string) (string, error) {
		if changes[program] == absent {
			return "", exec.ErrNotFound
		} else if complaint := changes[program]; complaint != "" && len(args) > 1 {
			return complaint, errors.New("exit status 3")
		}
		return cmp.Or(changes["version"], "v1"), nil
	}
	checkNFTables := func() error {
		if complaint := changes["nft"]; complaint != "" {
			return fault.New(complaint, "wake it")
		}
		return nil
	}
	nameServers := func() ([]netip.Addr, error) {
		if changes["dns"] == absent {
			return nil, nil
		}
		return []netip.Addr{netip.MustParseAddr("192.0.2.53")}, nil
	}
	return doctor.Host{
		Files: files, Run: run, CheckNFTables: checkNFTables, NameServers: nameServers, IsRoot: true, Depot: "/var/lib/warden", Quota: true,
	}.Examine(t.Context())
}

func TestEachFaultIsFoundAndHasAFix(t *testing.T) {
	type changes = map[string]string
	const mounts, v2 = "proc/self/mountinfo", "sys/fs/cgroup/cgroup.controllers"
	const modules = "lib/modules/6.1.0-30/modules.dep"
	v1 := func(controllers string) string {
		return rootMount + "2 1 0:9 / /sys/fs/cgroup/x rw - cgroup cgroup rw," + controllers + "\n"
	}
	for _, c := range []struct {
		changes changes
		want    string // the start of the only finding that is not ok
	}{
		{nil, ""},
		{changes{"proc/sys/kernel/osrelease": "5.15.0", "proc/filesystems": "ext4 overlay"}, "fail kernel Linux 5.15.0 cannot"},
		{changes{"proc/sys/user/max_user_namespaces": "0\n"}, "fail namespaces user namespaces are turned off"},
		{changes{"proc/self/status": ""}, "fail namespaces the kernel has no seccomp"},
		{changes{"sys/module/veth/refcnt": absent}, "fail modules the kernel lacks veth"},
		{changes{modules: moduleList("xt_iprange", "xt_set")}, "fail modules the kernel lacks xt_iprange"},
		{changes{modules: moduleList("ip_set_hash_ip", "xt_set", "xt_REDIRECT")}, "warn modules the kernel lacks ip_set_hash_ip, xt_set, xt_REDIRECT for --internet"},
		{changes{modules: moduleList("xt_LOG", "xt_u32")}, "warn modules the kernel lacks xt_LOG for net_out --log; xt_u32 for"},
		{changes{"dns": absent}, "warn dns containers get no name server"},
		{changes{v2: "cpu pids"}, "fail cgroups cgroup v2 lacks memory"},
		{changes{v2: absent}, "fail cgroups no cgroups are mounted"},
		{changes{v2: absent, mounts: v1("cpu,cpuacct,memory,pids,devices,freezer")}, ""},
		{changes{v2: absent, mounts: v1("cpu,cpuacct,memory,pids,devices")}, "fail cgroups cgroup v1 lacks freezer"},
		{changes{"iptables-restore": absent}, "fail iptables iptables-restore is not installed"},
		{changes{"iptables": "no nat table"}, "fail iptables cannot read the nat table: no nat table"},
		{changes{"proc/sys/net/ipv4/ip_forward": "0"}, ""},
		{changes{"version": "v1 (nf_tables)", "iptables": "chain OUTPUT is incompatible"}, ""},
		{changes{"version": "v1 (nf_tables)", "nft": "nft table ip nat is dormant"}, "fail iptables nft table ip nat is dormant"},
		{changes{"proc/sys/net/ipv4/ip_forward": "0", mounts: rootMount + "2 1 0:9 / /proc/sys ro - proc proc rw\n"}, "fail forwarding off"},
		{changes{mounts: rootMount + "2 1 0:9 / /var/lib rw - overlay overlay rw\n"}, "fail depot /var/lib/warden is on overlay"},
		{changes{mounts: rootMount + "2 1 0:9 / /var/lib/war rw - overlay overlay rw\n"}, ""},
		{changes{"mke2fs": absent}, "fail quotas"},
		{changes{"dev/loop-control": absent}, "fail quotas"},
		{changes{"dev/loop-control": absent, mounts: rootMount + "2 1 8:2 / /var rw - xfs /dev/sda2 rw,prjquota\n"}, ""},
	} {
		var problems []string
		for _, f := range examine(t, c.changes) {
			if (f.Status == doctor.OK) != (f.Fix == "") {
				t.Errorf("%q: %+v", c.changes, f)
			}
			if f.Status != doctor.OK {
				problems = append(problems, string(f.Status)+" "+f.Check+" "+f.Detail)
			}
		}
		if len(problems) != min(1, len(c.want)) || !strings.HasPrefix(strings.Join(problems, ""), c.want) {
			t.Errorf("%q: got %q, want %q", c.changes, problems, c.want)
		}
	}
}
