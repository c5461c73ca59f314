package integration_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/proto"
)

var (
	chaosDNATRule   = regexp.MustCompile(`(?m)^-A warden-\S+ -p (\w+) .*--dport (\d+) -j DNAT --to-destination (\S+)$`)
	chaosEgressRule = regexp.MustCompile(`(?m)^-A warden-i-(\S+) .*--dport (\d+)`)
)

// chaosView is the server's account of its containers beside the kernel's.
type chaosView struct {
	infos   map[string]*proto.InfoResponse // by handle
	rules   string
	cgroups []string
}

// audit checks the view against every model, and that it holds nothing more.
func (v chaosView) audit(models []*chaosModel) error {
	var errs []error
	known := map[string]bool{}
	for _, m := range models {
		known[m.handle] = true
		info := v.infos[m.handle]
		if err := m.observe(v.facts(info)); err != nil {
			errs = append(errs, err)
		} else if info != nil && !m.doomed {
			if err := cmp.Or(v.checkKernel(m.facts()), chaosCheckWork(m, info)); err != nil {
				errs = append(errs, m.failure(err))
			}
		}
	}
	for handle := range v.infos {
		if !known[handle] {
			errs = append(errs, fmt.Errorf("container %s should not exist", handle))
		}
	}
	return errors.Join(append(errs, v.checkNetwork())...)
}

func (v chaosView) facts(info *proto.InfoResponse) chaosFacts {
	if info == nil {
		return nil
	}
	facts := chaosFacts{
		"state":   info.GetState(),
		"events":  strings.Join(info.GetEvents(), ", "),
		"address": info.GetContainerIp(),
		"path":    info.GetContainerPath(),
	}
	limits := info.GetDetails().GetLimits()
	for name, n := range map[string]uint64{
		"memory": limits.GetMemoryBytes(), "shares": limits.GetCpuShares(), "disk": limits.GetDiskBytes(),
		"pids": limits.GetPids(), "rate": limits.GetBandwidthRate(), "grace": uint64(info.GetDetails().GetGraceTime()),
	} {
		if n != 0 {
			facts[name] = fmt.Sprint(n)
		}
	}
	for _, label := range info.GetLabels() {
		facts["label "+label.GetKey()] = label.GetValue()
	}
	for _, mapping := range info.GetMappings() {
		facts[fmt.Sprintf("map %s %d", mapping.GetProtocol(), mapping.GetContainerPort())] = fmt.Sprint(mapping.GetHostPort())
	}
	for _, rule := range chaosEgressRule.FindAllStringSubmatch(v.rules, -1) {
		if rule[1] == filepath.Base(info.GetContainerPath()) {
			facts["egress "+rule[2]] = "open"
		}
	}
	return facts
}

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
	for _, name := range m.files {
		if text, err := os.ReadFile(info.GetContainerPath() + "/tmp/rootfs/home/vcap/" + name); string(text) != name {
			return errors.Join(fmt.Errorf("%s holds %q", name, text), err)
		}
	}
	for _, id := range m.endless {
		if info.GetState() != "stopped" && !slices.Contains(info.GetJobIds(), uint64(id)) {
			return fmt.Errorf("job %d is not among the running, %v", id, info.GetJobIds())
		}
	}
	return nil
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
			want = append(want, fmt.Sprintf("%s %s:%d", port, info.GetContainerIp(), m.GetContainerPort()))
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
