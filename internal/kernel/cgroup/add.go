package cgroup

import (
	"fmt"
	"maps"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
)

// Add makes the group and moves a process into it. It is for a process of the
// server's own that must outlive it, as containers do.
func (g Group) Add(pid int) error {
	m, err := manager.NewWithPaths(&cgroups.Cgroup{Resources: &cgroups.Resources{}}, maps.Clone(g.Dirs))
	if err == nil {
		err = m.Apply(pid)
	}
	if err != nil {
		return fmt.Errorf("move process %d to cgroup %s: %w", pid, g.Path, err)
	}
	return nil
}
