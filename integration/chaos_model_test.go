package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// chaosFacts describes a container: "memory" is "33554432", and so on. A fact
// that is absent is "".
type chaosFacts map[string]string

// chaosAnything stands for a value that the server chose and never told.
const chaosAnything = "*"

// chaosModel is what one client knows about one of its containers.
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
	files   []string
	// doomed marks a container that may be running out of memory unobserved,
	// and so can only be destroyed.
	doomed  bool
	serial  int
	history []string
}

type chaosJob struct {
	id, status uint32
	output     string
}

// facts needs exactly one world.
func (m *chaosModel) facts() chaosFacts { return m.worlds[0] }

func (m *chaosModel) with(change chaosFacts) chaosFacts {
	world := chaosFacts{}
	maps.Copy(world, m.facts())
	maps.Copy(world, change)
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
