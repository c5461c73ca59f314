package cgroup

import "os"

// OpenMemoryProcs opens the file to which a process writes "0" to have its
// memory charged to the group from then on. The kernel checks the rights of
// whoever opened it. On v1 the process joins no other controller.
func (g Group) OpenMemoryProcs() (*os.File, error) {
	return os.OpenFile(g.file(memory, procsFile), os.O_WRONLY, 0)
}

// AvailableMemory returns about how much more the group can be charged before
// the kernel has to kill. Cached files count as available, since they give way.
func (g Group) AvailableMemory() (uint64, error) {
	name := "memory.usage_in_bytes"
	if g.v2() {
		name = "memory.current"
	}
	used, err := readNumber(g.file(memory, name))
	if err != nil {
		return 0, err
	}
	stat, err := g.memoryStat()
	if err != nil {
		return 0, err
	}
	limit, err := g.Memory()
	used -= min(used, stat["active_file"]+stat["inactive_file"])
	return limit - min(limit, used+stat["swap"]), err
}
