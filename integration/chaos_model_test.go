package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warden/warden/proto"
)

// chaosFacts describes a container: "memory" is "33554432", and so on. A fact
// that is absent is "".
type chaosFacts map[string]string

func chaosContainerFacts(info *proto.InfoResponse) chaosFacts {
	if info == nil {
		return nil
	}
	facts := chaosFacts{
		"state":   info.GetState(),
		"events":  strings.Join(info.GetEvents(), ", "),
		"address": info.GetContainerIp(),
		"path":    info.GetContainerPath(),
		"group":   strings.Join(info.GetGroups(), ", "),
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
	for _, rule := range info.GetNetOut() {
		facts[fmt.Sprint("egress ", rule.GetPort())] = strings.TrimSuffix(rule.GetNetwork(), "/32")
	}
	flag := func(name string, set bool) {
		if set {
			facts[name] = "true"
		}
	}
	flag("keep", info.GetKeep())
	for _, mount := range info.GetVolumes() {
		facts["volume"] = mount.GetName()
		flag("read-only", mount.GetReadOnly())
	}
	if rootfs := info.GetDetails().GetRootfs(); strings.HasPrefix(rootfs, "local:") {
		facts["image"] = rootfs
	}
	if main := info.GetMain(); main != nil {
		facts["main"], facts["policy"], facts["restarts"] = main.GetState(), main.GetRestart().String(), fmt.Sprint(main.GetRestarts())
		flag("remove", main.GetRemove())
		if exit := main.GetLastExit(); exit.GetOutcome() == proto.ExitStatus_EXITED {
			facts["exit"] = fmt.Sprint(exit.GetCode())
		} else if exit != nil {
			facts["exit"] = exit.GetOutcome().String()
		}
	}
	return facts
}

// chaosAnything stands for a value that the server chose and never told.
const chaosAnything = "*"

// chaosModel is what one client knows about one of its containers, volumes or images.
type chaosModel struct {
	handle string
	// worlds are the ways the container may be. A request that is cut short
	// adds one in which all of it happened; a look at the server leaves one.
	// A nil world has no such container.
	worlds []chaosFacts
	// results are jobs that have been acknowledged and not yet collected.
	results []chaosJob
	// endless are jobs that run until the container stops.
	endless []uint32
	// files hold their own names. A container's image has given it the inherited ones.
	files, inherited []string
	// unread marks a container whose files have yet to be read from inside it.
	unread bool
	// logged is what the runs of a main process have printed.
	logged string
	// peers has the handle of the container that a rule names, by the rule's fact.
	peers map[string]string
	// madeBy is the container whose Create, which was cut short, was to make this volume.
	madeBy *chaosModel
	// awaited is set while the container changes by itself.
	awaited *chaosChange
	// unbooted marks a container that a Start, which was cut short, may have left without a cgroup.
	unbooted bool
	// doomed marks a container that may be running out of memory unobserved,
	// and so can only be destroyed.
	doomed  bool
	serial  int
	history []string
}

type chaosJob struct {
	id, status uint32
	output     string
	// interrupted means that the container has been stopped since the job began.
	interrupted bool
}

func newChaosModel(handle string) *chaosModel {
	return &chaosModel{handle: handle, worlds: []chaosFacts{nil}, peers: map[string]string{}}
}

// settled reports whether the facts are all there is to know.
func (m *chaosModel) settled() bool { return m.facts() != nil && !m.doomed && m.awaited == nil }

// dropRules forgets the rules that name a container which is gone.
func (m *chaosModel) dropRules(gone func(handle string) bool) {
	worlds := slices.Clone(m.worlds)
	if m.awaited != nil {
		worlds = append(worlds, m.awaited.world)
	}
	for name, peer := range m.peers {
		if gone(peer) {
			for _, world := range worlds {
				delete(world, name)
			}
		}
	}
}

// facts needs exactly one world.
func (m *chaosModel) facts() chaosFacts { return m.worlds[0] }

func (m *chaosModel) with(change chaosFacts) chaosFacts {
	world := chaosFacts{}
	maps.Copy(world, m.facts())
	maps.Copy(world, change)
	maps.DeleteFunc(world, func(_, value string) bool { return value == "" })
	return world
}

// next returns a number that the container has not used, fit for a port.
func (m *chaosModel) next() int {
	m.serial++
	return 5000 + m.serial
}

func (m *chaosModel) note(format string, args ...any) {
	m.history = append(m.history, fmt.Sprintf(format, args...))
}

// observe settles on what was seen, which must be one of the possible worlds.
func (m *chaosModel) observe(seen chaosFacts) error {
	var objections []string
	for _, world := range m.worlds {
		differences := chaosDifferences(world, seen)
		if len(differences) == 0 || m.doomed && seen != nil {
			m.worlds = []chaosFacts{seen}
			return nil
		}
		objections = append(objections, strings.Join(differences, ", "))
	}
	return m.failure(fmt.Errorf("%s", strings.Join(objections, "; or else ")))
}

func (m *chaosModel) failure(err error) error {
	return fmt.Errorf("%s: %w\n\t%s", m.handle, err, strings.Join(m.history[max(0, len(m.history)-20):], "\n\t"))
}

func chaosDifferences(want, got chaosFacts) (differences []string) {
	if (want == nil) != (got == nil) {
		return []string{fmt.Sprintf("exists is %v, want %v", got != nil, want != nil)}
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(want)), maps.Keys(got))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if want[name] != got[name] && (want[name] != chaosAnything || got[name] == "") {
			differences = append(differences, fmt.Sprintf("%s is %q, want %q", name, got[name], want[name]))
		}
	}
	return differences
}
