package cgroup

// maxPids is the kernel's PID_MAX_LIMIT; no host can have more tasks.
const maxPids = 4 << 20

// SetPids caps the group's processes and threads together; 0 lifts the cap.
// Those already past the cap run on, but none can be added.
func (g Group) SetPids(limit uint64) error {
	value := decimal(limit)
	if limit == 0 || limit > maxPids {
		value = "max"
	}
	return write(g.file(pids, "pids.max"), value)
}

// PidsLimit returns the cap that SetPids set.
func (g Group) PidsLimit() (uint64, error) {
	limit, err := readNumber(g.file(pids, "pids.max"))
	if limit > maxPids {
		limit = 0
	}
	return limit, err
}

// Pids counts the group's processes and threads.
func (g Group) Pids() (uint64, error) { return readNumber(g.file(pids, "pids.current")) }
