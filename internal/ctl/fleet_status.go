package ctl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warden/warden/compat"
	"github.com/warden/warden/internal/fleet/records"
)

type fleetReport struct {
	Hosts    []hostReport  `json:"hosts"`
	Leader   string        `json:"leader"`
	Features featureReport `json:"features"`
}

type hostReport struct {
	Name       string   `json:"name"`
	Address    string   `json:"address"`
	State      string   `json:"state"`
	Cordoned   bool     `json:"cordoned"`
	Awaited    bool     `json:"awaited"`
	Containers int      `json:"containers"`
	Software   string   `json:"software"`
	Features   []string `json:"features"`
	// The rest is zero for a host that is unreachable.
	MaxContainers  uint32 `json:"max_containers"`
	Memory         uint64 `json:"memory_bytes"`
	MemoryReserved uint64 `json:"memory_reserved_bytes"`
	Disk           uint64 `json:"disk_bytes"`
	DiskReserved   uint64 `json:"disk_reserved_bytes"`
	CPUs           uint32 `json:"cpus"`
}

type featureReport struct {
	Finalized []string `json:"finalized"`
	// Ready is what the leader has found on all hosts, beyond Finalized.
	Ready []string `json:"ready"`
	// HeldBack has, for each feature that only some hosts have, those that lack it.
	HeldBack map[string][]string `json:"held_back"`
}

func featureNames(features compat.Features) []string {
	names := []string{}
	for _, id := range features.IDs() {
		names = append(names, features[id])
	}
	return names
}

func reportFeatures(roster records.Roster) featureReport {
	var anywhere compat.Features
	for _, host := range roster.Hosts {
		anywhere = anywhere.Union(host.Features)
	}
	ready, heldBack := roster.Common.Minus(roster.Finalized), map[string][]string{}
	for _, host := range roster.Hosts {
		for id, name := range anywhere.Minus(host.Features) {
			heldBack[name] = append(heldBack[name], host.Name)
			delete(ready, id) // the leader has yet to see this host
		}
	}
	return featureReport{featureNames(roster.Finalized), featureNames(ready), heldBack}
}

func (r featureReport) heldBackLines() (lines []string) {
	for name, hosts := range r.HeldBack {
		lines = append(lines, fmt.Sprintf("Held back: %s, missing on %s", name, strings.Join(hosts, ", ")))
	}
	slices.Sort(lines)
	return lines
}

func reportHost(host records.Host, containers int) hostReport {
	r := hostReport{
		Name: host.Name, Address: host.Address, State: "unreachable", Cordoned: host.Cordoned, Awaited: host.Awaited,
		Containers: containers, Software: host.Software, Features: featureNames(host.Features),
	}
	if live := host.Live; live != nil {
		r.State, r.MaxContainers, r.CPUs = "up", live.MaxContainers, live.CPUs
		r.Memory, r.MemoryReserved = live.MemoryBytes, live.MemoryReservedBytes
		r.Disk, r.DiskReserved = live.DiskBytes, live.DiskReservedBytes
	}
	return r
}

func (r hostReport) row() []string {
	state, containers, memory, disk := r.State, strconv.Itoa(r.Containers), "-", "-"
	if r.Cordoned {
		state += ", cordoned"
	}
	if r.Awaited {
		state, containers = state+", awaited", "?"
	}
	if r.State == "up" {
		containers = fmt.Sprintf("%d/%d", r.Containers, r.MaxContainers)
		memory, disk = usage(r.MemoryReserved, r.Memory), usage(r.DiskReserved, r.Disk)
	}
	return []string{r.Name, cmp.Or(r.Address, "-"), state, containers, memory, disk, r.Software}
}

func (s *session) fleetStatus(ctx context.Context, store *records.Store) error {
	roster, err := store.Roster(ctx)
	if err != nil {
		return err
	}
	counts, err := store.CountPlaced(ctx, roster.Hosts)
	if err != nil {
		return err
	}
	report := fleetReport{Hosts: []hostReport{}, Leader: roster.Leader, Features: reportFeatures(roster)}
	rows := [][]string{{"HOST", "ADDRESS", "STATE", "CONTAINERS", "MEMORY", "DISK", "VERSION"}}
	for i, host := range roster.Hosts {
		report.Hosts = append(report.Hosts, reportHost(host, counts[i]))
		rows = append(rows, report.Hosts[i].row())
	}
	if s.json {
		return s.printJSON(report)
	}
	lines := append(align(rows), "",
		"Leader:    "+cmp.Or(report.Leader, "none"),
		"Finalized: "+cmp.Or(strings.Join(report.Features.Finalized, ", "), "nothing"))
	if ready := report.Features.Ready; len(ready) > 0 {
		lines = append(lines, "Ready:     "+strings.Join(ready, ", ")+" (usable after: wardenctl fleet finalize)")
	}
	return s.printLines(append(lines, report.Features.heldBackLines()...))
}

// nameHosts fills in where each container is.
func (s *session) nameHosts(ctx context.Context, containers []summary) error {
	return s.withStore(func(store *records.Store) error {
		hosts, err := store.HostsByHandle(ctx)
		for i := range containers {
			containers[i].Host = hosts[containers[i].Handle]
		}
		return err
	})
}

func (s *session) fleetFinalize(ctx context.Context, store *records.Store) error {
	all, added, err := store.Finalize(ctx)
	if err != nil {
		return err
	}
	roster, late, err := awaitRecorded(ctx, store, all)
	if err != nil {
		return fmt.Errorf("finalized, but cannot tell whether the hosts know: %w", err)
	}
	for _, name := range late {
		s.notef("Host %s has not confirmed; it records the features when it next reaches etcd", name)
	}
	report := reportFeatures(roster)
	if s.json {
		return s.printJSON(struct {
			featureReport
			Added []string `json:"added"`
		}{report, featureNames(added)})
	}
	return s.printLines(append([]string{"Finalized: " + cmp.Or(strings.Join(featureNames(added), ", "), "nothing new")},
		report.heldBackLines()...))
}

// awaitRecorded waits until the hosts that are up have the features on disk, so
// that the next command can use them. It returns the hosts that do not.
func awaitRecorded(ctx context.Context, store *records.Store, features compat.Features) (roster records.Roster, late []string, err error) {
	const patience, interval = 10 * time.Second, 50 * time.Millisecond
	for start := time.Now(); ; time.Sleep(interval) {
		if roster, err = store.Roster(ctx); err != nil {
			return roster, nil, err
		}
		late = nil
		expected := false
		for _, host := range roster.Hosts {
			if host.Live == nil || slices.ContainsFunc(features.IDs(), func(id compat.ID) bool { return !slices.Contains(host.Live.Finalized, id) }) {
				late, expected = append(late, host.Name), expected || host.Live != nil
			}
		}
		if !expected || time.Since(start) > patience {
			return roster, late, nil
		}
	}
}
