package integration_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

var (
	chaosDNATRule   = regexp.MustCompile(`(?m)^-A warden-\S+ -p (\w+) .*--dport (\d+) -j DNAT --to-destination (\S+)$`)
	chaosEgressRule = regexp.MustCompile(`(?m)^-A warden-i-(\S+) .*--dport (\d+)`)
)

// checkKernel checks that the limits which the server reports are in force.
func (v chaosView) checkKernel(facts chaosFacts) error {
	files := map[string]string{
		"pids.max":              cmp.Or(facts["pids"], chaosPidsLimit),
		"memory.limit_in_bytes": cmp.Or(facts["memory"], fmt.Sprint(uint64(limitsUnlimited))),
		"cpu.shares":            cmp.Or(facts["shares"], "1024"),
		"freezer.state":         map[bool]string{false: "THAWED", true: "FROZEN"}[facts["state"] == "paused"],
	}
	if harness.CgroupV2() {
		files = map[string]string{
			"pids.max":      cmp.Or(facts["pids"], chaosPidsLimit),
			"memory.max":    cmp.Or(facts["memory"], "max"),
			"cpu.weight":    map[string]string{"256": "25", "512": "50", "768": "75", "1024": "100", "": "100"}[facts["shares"]],
			"cgroup.freeze": map[bool]string{false: "0", true: "1"}[facts["state"] == "paused"],
		}
	}
	for name, want := range files {
		if got := limitsCgroupFile(v.cgroups, facts["path"], name); got != want {
			return fmt.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if facts["disk"] != "" {
		var space unix.Statfs_t
		if err := unix.Statfs(facts["path"]+"/tmp", &space); err != nil {
			return err
		}
		if room := (space.Blocks - space.Bfree + space.Bavail) * uint64(space.Bsize); fmt.Sprint(room) != facts["disk"] {
			return fmt.Errorf("the disk has room for %d bytes, want %s", room, facts["disk"])
		}
	}
	return nil
}

// chaosCheckWork checks that a container's files and jobs are still there.
func chaosCheckWork(m *chaosModel, info *proto.InfoResponse) error {
	if err := chaosCheckFiles(info.GetContainerPath()+"/tmp/rootfs"+chaosHome, m.files); err != nil {
		return err
	}
	for _, id := range m.endless {
		if info.GetState() != "stopped" && !slices.Contains(info.GetJobIds(), uint64(id)) {
			return fmt.Errorf("job %d is not among the running, %v", id, info.GetJobIds())
		}
	}
	return nil
}

func chaosCheckFiles(dir string, names []string) error {
	for _, name := range names {
		if text, err := os.ReadFile(filepath.Join(dir, name)); string(text) != name {
			return errors.Join(fmt.Errorf("%s holds %q", name, text), err)
		}
	}
	return nil
}

// checkRules checks that a container's chain has its outbound rules and no others.
func (v chaosView) checkRules(facts chaosFacts) error {
	var got []string
	for _, rule := range chaosEgressRule.FindAllStringSubmatch(v.rules, -1) {
		if rule[1] == filepath.Base(facts["path"]) {
			got = append(got, "egress "+rule[2])
		}
	}
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(facts)), func(name string) bool { return !strings.HasPrefix(name, "egress ") })
	if slices.Sort(got); !slices.Equal(got, want) {
		return fmt.Errorf("the firewall has %q, want %q", got, want)
	}
	return nil
}

// chaosNeedsBoot reports whether a Start was cut short. Such a container keeps its
// ports, but has no link for a rule to lead to.
func chaosNeedsBoot(info *proto.InfoResponse) bool {
	snapshot, _ := os.ReadFile(info.GetContainerPath() + "/snapshot.json") // It may just have been destroyed.
	return info.GetState() == "stopped" && strings.Contains(string(snapshot), `"needs_boot":true`)
}

// checkNetwork checks that no address or port has two owners, and that the
// firewall has the containers' mappings and no others.
func (v chaosView) checkNetwork() error {
	var held, want, got []string
	ids := map[string]bool{}
	for _, info := range v.infos {
		ids[filepath.Base(info.GetContainerPath())] = true
		held = append(held, info.GetContainerIp())
		for _, m := range info.GetMappings() {
			port := fmt.Sprint(strings.ToLower(m.GetProtocol().String()), " ", m.GetHostPort())
			held = append(held, port)
			if !chaosNeedsBoot(info) {
				want = append(want, fmt.Sprintf("%s %s:%d", port, info.GetContainerIp(), m.GetContainerPort()))
			}
		}
	}
	if slices.Sort(held); len(slices.Compact(slices.Clone(held))) != len(held) {
		return fmt.Errorf("handed out twice: one of %q", held)
	}
	for _, rule := range chaosEgressRule.FindAllStringSubmatch(v.rules, -1) {
		if !ids[rule[1]] {
			return fmt.Errorf("no container owns the rule %q", rule[0])
		}
	}
	for _, rule := range chaosDNATRule.FindAllStringSubmatch(v.rules, -1) {
		got = append(got, strings.Join(rule[1:], " "))
	}
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		return fmt.Errorf("the firewall maps %q, want %q", got, want)
	}
	return nil
}

func chaosGroupSets(h *harness.Host) (groups [][]string, err error) {
	err = h.Do(func() error {
		sets, err := netlink.IpsetListAll()
		for _, set := range sets {
			var addresses []string
			for _, entry := range set.Entries {
				addresses = append(addresses, entry.IP.String())
			}
			if strings.HasPrefix(set.SetName, "warden-g-") && addresses != nil {
				groups = append(groups, addresses)
			}
		}
		return err
	})
	return groups, err
}

// checkGroups checks that the kernel lets the members of each group meet, and no others.
func (v chaosView) checkGroups() error {
	members := map[string][]string{}
	for _, info := range v.infos {
		for _, group := range info.GetGroups() {
			members[group] = append(members[group], info.GetContainerIp())
		}
	}
	sorted := func(groups [][]string) string {
		for _, addresses := range groups {
			slices.Sort(addresses)
		}
		slices.SortFunc(groups, slices.Compare)
		return fmt.Sprint(groups)
	}
	if got, want := sorted(v.groups), sorted(slices.Collect(maps.Values(members))); got != want {
		return fmt.Errorf("the IP sets hold %s, want %s", got, want)
	}
	return nil
}
